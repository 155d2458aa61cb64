"""One family of tasks, for the tests that need one."""

from kvmemory.verifiers import AnswerKey, Program

from kvmemory import ModelError

WORDING = "What do {} lamps cost at {} dollars each, with 4 dollars for delivery?"
PROGRAM = "```python\ncount, price = {}, {}\nprint(count * price + 4)\n```"
CERTIFIED = (2, 30), (3, 17), (7, 25)


def keyed(key):
    return Program(AnswerKey(str(key)))


def keep(memory, task, solution, key, **options):
    kept = memory.deposit(task, solution, verifier=keyed(key), **options)
    assert kept.entry_id, kept.reason
    return kept.entry_id


def certify(memory, count, price, **options):
    return keep(memory, WORDING.format(count, price), PROGRAM.format(count, price), count * price + 4, **options)


def order(memory, count=5, price=41, **options):
    return answer(memory, WORDING.format(count, price), **{"verifier": keyed(count * price + 4)} | options)


def answer(memory, task, **options):
    """The result, or for a memory without a model, the text that says why there is none."""
    try:
        return memory.solve(task, **options)
    except ModelError as error:
        return str(error)
