"""Does one verified program help with new instances of its kind? One attempt each, bare and with that program."""

import re
import tempfile

from common import parser, print_setting

from kvmemory import Memory, load_engine
from kvmemory.demo.steps import verifier_for
from kvmemory.demo.tasks import KINDS, SYSTEM
from kvmemory.results import Usage


def main() -> None:
    options = parser(__doc__).parse_args()
    engine = load_engine(options.model, threads=options.threads)
    print_setting(options)
    print("| prompt | correct | key printed anywhere | grafted | prefilled | generated | passes | seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for arm, route in ("bare", "cold"), ("one verified program", "graft"):
        correct, printed, total, usage = 0, 0, 0, Usage()
        for instance in (instance for kind in KINDS for instance in kind.instances[1:]):
            # A store for each task, so that no answer helps a later one. Recall has to pick among all six programs.
            with tempfile.TemporaryDirectory() as store, Memory(store, engine) as memory:
                for kind in KINDS if route == "graft" else ():
                    first = kind.instances[0]
                    memory.deposit(first.task, kind.solution, verifier=verifier_for(first), system=SYSTEM)
                result = memory.solve(instance.task, verifier=verifier_for(instance), system=SYSTEM, attempts=1)
            assert result.route == route, result.reason
            correct += bool(result.verdict)
            printed += instance.key in re.findall(r"\d+", result.output or "")
            total += 1
            usage += result.usage
        counts = usage.grafted_tokens, usage.prefilled_tokens, usage.generated_tokens, usage.forward_passes
        work = " | ".join(f"{count:,}" for count in counts)
        print(f"| {arm} | {correct} of {total} | {printed} | {work} | {usage.seconds:.1f} |")


if __name__ == "__main__":
    main()
