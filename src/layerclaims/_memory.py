"""Spending less time on managing memory."""

import atexit
import ctypes
import functools
import gc
import platform
from collections.abc import Callable


def keep_freed_memory(megabytes: int) -> None:
    """Ask glibc to reuse this much of freed buffers. It would give them back, and fault each in."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, megabytes << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def collect_garbage_seldom() -> Callable[[], None]:
    """Search less often for cycles among objects that mostly live on. Returns the way back.

    Python's last search, as it exits, is left out too. That takes a second after a claims run.
    """
    atexit.register(gc.freeze)
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 50_000))  # zero means never
    return functools.partial(gc.set_threshold, *before)
