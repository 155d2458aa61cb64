"""Two times that Windows keeps, and Python does not ask it for. Only Windows can import this."""

import ctypes
import sys
from ctypes import c_int, c_int64, sizeof
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path

assert sys.platform == "win32"  # mypy skips the rest for other systems.

# Our own handle on the library, since the one in `ctypes.windll` shares its signatures with every other package.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_kernel.CreateFileW.restype = HANDLE
_kernel.GetFileInformationByHandleEx.argtypes = HANDLE, c_int, LPVOID, DWORD
_kernel.CloseHandle.argtypes = (HANDLE,)

_FILE_READ_ATTRIBUTES, _FILE_SHARE_ALL, _OPEN_EXISTING, _FILE_BASIC_INFO = 0x80, 7, 3, 0
_INVALID_HANDLE = HANDLE(-1).value
# Windows counts steps of 100 ns since 1601.
_STEPS_TO_1970 = 116_444_736_000_000_000


def change_time_ns(path: Path) -> int:
    """What POSIX calls ctime. Asking keeps nobody from writing, replacing or removing the file."""
    handle = _kernel.CreateFileW(str(path), _FILE_READ_ATTRIBUTES, _FILE_SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == _INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    try:
        information = (c_int64 * 5)()
        if not _kernel.GetFileInformationByHandleEx(handle, _FILE_BASIC_INFO, information, sizeof(information)):
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        _kernel.CloseHandle(handle)
    _created, _accessed, written, changed, _attributes = information
    return _since_1970(changed or written)  # FAT keeps no time of change.


def precise_time_ns() -> int:
    steps = c_int64()
    _kernel.GetSystemTimePreciseAsFileTime(ctypes.byref(steps))
    return _since_1970(steps.value)


def _since_1970(steps: int) -> int:
    return (steps - _STEPS_TO_1970) * 100
