"""What a piece of work takes of the clock, the processor and the power supply."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

POWERCAP = Path("/sys/class/powercap")


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    # Of this process and its children, such as the sandbox.
    cpu_seconds: float
    # Of the processor packages, whatever else they run. None where no counter can be read.
    joules: float | None


class Meter:
    """Runs from when it is made."""

    def __init__(self) -> None:
        self._energy, self._cpu, self._wall = _energy(), _cpu_seconds(), time.perf_counter()

    def read(self) -> Cost:
        wall, cpu, energy = time.perf_counter() - self._wall, _cpu_seconds() - self._cpu, _energy()
        if not energy or energy.keys() != self._energy.keys():
            return Cost(wall, max(cpu, 0.0), None)
        # A counter starts again at its range, which takes it many minutes.
        used = sum((count - self._energy[name][0]) % (span + 1) for name, (count, span) in energy.items())
        return Cost(wall, max(cpu, 0.0), used / 1e6)


def _cpu_seconds() -> float:
    own = psutil.Process()
    total = time.process_time() + sum(own.cpu_times()[2:4])
    for child in own.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def _energy() -> dict[str, tuple[int, int]]:
    """Microjoules and the counter's range, from Linux's RAPL interface. Its other zones overlap the packages."""
    found = {}
    for zone in POWERCAP.glob("intel-rapl:*"):
        with suppress(OSError, ValueError):
            if (zone / "name").read_text().startswith("package"):
                count, span = (int((zone / name).read_text()) for name in ("energy_uj", "max_energy_range_uj"))
                found[zone.name] = count, span
    return found
