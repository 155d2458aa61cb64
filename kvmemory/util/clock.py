"""The time of day, fine enough to say which of two events came first, in whichever processes they were."""

import sys
import time

if sys.platform == "win32" and sys.version_info < (3, 13):
    from .windows import precise_time_ns

    def now() -> float:
        """Here `time.time` moves once in 16 ms, so an erasure could seem no later than the episode that it must bar."""
        return precise_time_ns() / 1e9

else:

    def now() -> float:
        return time.time()
