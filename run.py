"""Sets up .venv in this folder, then runs the demo, the tests or the linters. It needs only Python.

python3 run.py demo [flags of `kvmemory demo`]
python3 run.py test [flags of pytest]
python3 run.py lint
python3 run.py install (only sets up, for the tests and the linters)
"""

import hashlib
import os
import platform
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"
CPU_TORCH = f"{TORCH}+cpu" if platform.system() == "Linux" else TORCH
# The modules that have other members on other systems.
SYSTEM_IMPORT = re.compile(
    r"^ *(import|from) (ctypes|errno|fcntl|grp|mmap|msvcrt|multiprocessing|os|psutil|pty|pwd|resource|select"
    r"|selectors|signal|socket|stat|subprocess|sys|termios|time|tty|winreg)\b",
    re.MULTILINE,
)


def module(*arguments: str, quiet: bool = False) -> int:
    return subprocess.run([str(PYTHON), "-m", *arguments], cwd=ROOT, capture_output=quiet).returncode


def require(*arguments: str) -> None:
    if module(*arguments):
        sys.exit(f"Setting up failed at `{' '.join(arguments)}`. The cause is printed above.")


def install_cpu_torch(*flags: str) -> None:
    """The tests compare with stock transformers. On Linux, a plain install of torch brings gigabytes of CUDA."""
    if platform.system() != "Linux":
        require("pip", "install", "--quiet", *flags, TORCH)
    elif module("pip", "install", *flags, CPU_TORCH, quiet=True):
        # pip has not been told where the CPU build is. uv knows.
        require("pip", "install", "--quiet", "uv")
        require("uv", "pip", "install", "--python", str(PYTHON), "--torch-backend", "cpu", TORCH)


def pip_uses_pypi() -> bool:
    settings = subprocess.run([str(PYTHON), "-m", "pip", "config", "list"], capture_output=True)
    return not (settings.returncode or b".index-url=" in settings.stdout or b".no-index=" in settings.stdout)


def install_for_development() -> None:
    # Most of the 18,000 modules are never imported. Python compiles the others once, unless it may not keep the result.
    pip_flags, uv_flags = ([], ["--compile-bytecode"]) if sys.dont_write_bytecode else (["--no-compile"], [])
    install_cpu_torch(*pip_flags)
    project = "--quiet", "--editable", ".[all,dev]"
    # uv is several times faster, but reads none of pip's settings: it would go past a mirror.
    if (
        not pip_uses_pypi()
        or module("pip", "install", "uv", quiet=True)
        or module("uv", "pip", "install", "--python", str(PYTHON), *uv_flags, *project, CPU_TORCH, quiet=True)
    ):
        require("pip", "install", *pip_flags, *project)


def set_up(developing: bool) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    done = VENV / ("installed-dev" if developing else "installed")
    if PYTHON.exists() and done.exists() and done.read_text() == wanted:
        return
    print(f"Installing into {VENV} ...", file=sys.stderr, flush=True)
    if not PYTHON.exists() or module("pip", "--version", quiet=True):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if developing:
        install_for_development()
    else:
        require("pip", "install", "--quiet", "--editable", ".")
    done.write_text(wanted)


def check_types_on(system: str) -> int:
    sources = [
        path for folder in ("kvmemory", "verifiers", "adapters", "scripts") for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    affected = [str(path.relative_to(ROOT)) for path in sources if SYSTEM_IMPORT.search(path.read_text("utf-8"))]
    print(f"Types on {system}:", flush=True)
    options = "--config-file", "scripts/mypy_other_systems.ini", "--cache-dir", f".mypy_cache/{system}"
    return module("mypy", "--platform", system, *options, "run.py", *affected)


def lint() -> int:
    floors = subprocess.run([str(PYTHON.with_name("lint-imports")), "--no-cache", "--no-logo"], cwd=ROOT).returncode
    style = module("ruff", "check", ".") | module("ruff", "format", "--check", ".")
    types = module("mypy", "--platform", "linux") | check_types_on("darwin") | check_types_on("win32")
    return floors | style | types


def main(job: str = "", *flags: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before anything has checked)
        sys.exit(f"kvmemory needs Python 3.11 or later, and this is {platform.python_version()}.")
    if job not in ("demo", "test", "lint", "install"):
        sys.exit(__doc__)
    set_up(developing=job != "demo")
    if job == "install":
        return 0
    if job == "demo":
        return module("kvmemory", "demo", *flags)
    if job == "test":
        return module("pytest", *flags)
    return lint()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
