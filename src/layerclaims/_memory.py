"""Keeping the C allocator from giving back what the next array will need."""

import ctypes
import platform


def keep_freed_memory(megabytes: int) -> None:
    """Ask glibc to reuse this much of freed buffers. It would give them back, and fault each in."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, megabytes << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
