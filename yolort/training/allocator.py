"""Tuning malloc for training on a CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, and each step then has to fault them back in.

    This cannot be undone, so only the commands call it: the process of a library call is not yolort's to change.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)
