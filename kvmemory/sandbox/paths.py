"""What every job of the kernel's sandbox may read."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

_SYSTEM = [
    *(f"{root}/{folder}" for root in ("", "/usr", "/usr/local") for folder in ("bin", "sbin", "lib", "lib64")),
    *("/usr/libexec", "/usr/include", "/usr/local/include", "/usr/share", "/etc/ld.so.cache", "/etc/localtime"),
    *("/etc/mime.types", "/etc/ssl/openssl.cnf", "/dev/zero", "/dev/random", "/dev/urandom"),
]
_MACOS = [
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple"),
    *("/Library/Developer/CommandLineTools", "/Applications/Xcode.app", "/var/select", "/var/db/timezone"),
    *(f"{root}/{folder}" for root in ("/opt/homebrew", "/usr/local") for folder in ("bin", "lib", "opt", "Cellar")),
]


@cache
def standard_paths() -> list[str]:
    """The system's programs and the interpreter's own files. Not its whole prefix, which may be a project's root."""
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    parts = ["bin", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo"]
    parts += ["Python", "Resources"] if sys.platform == "darwin" else []  # Of a framework build.
    paths: list[str | Path] = [
        *_SYSTEM,
        *(_MACOS if sys.platform == "darwin" else ()),
        *(prefix / part for prefix in prefixes for part in parts),
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib")),
        *package_folders(),
        sys.executable,
    ]
    found = {Path(path).resolve() for path in paths if os.path.exists(path)}  # noqa: PTH110 (Path's can raise)
    return sorted(str(path) for path in found if found.isdisjoint(path.parents))


def package_folders() -> list[str]:
    return site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
