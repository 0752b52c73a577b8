"""The hidden files that stand beside an output while it is being written.

A path has a few numbered slots, one for each writer at work on it. A writer holds its slot with a lock, which the
system drops however the process ends. Files in a slot that is not locked were therefore left by a killed writer.
Their names follow from the path, so they are found without listing a folder that may hold a million images.
"""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

_SLOTS_CLEARED = 16  # at least this many are searched for leftovers


class Scratch:
    """One slot for `target`: `new` is written, and `old` keeps the earlier file while a group is being replaced."""

    def __init__(self, target: Path, slot: int) -> None:
        stem = f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-{slot}"
        self.target = target
        self.new = target.with_name(f"{stem}.partial{target.suffix}")  # libraries choose a format by the suffix
        self.old = target.with_name(f"{stem}.old.partial")
        self.lock = target.with_name(f"{stem}.lock.partial")  # a file of its own: SMB bars writing to a locked file
        self._descriptor = -1

    def acquire(self) -> bool:
        """Take the slot and clear it, unless another writer has it."""
        try:
            self._descriptor = os.open(self.lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            if os.path.lexists(self.lock):  # another user's
                return False
            raise
        if not self._take_lock():
            os.close(self._descriptor)
            return False
        self._remove(self.new, self.old)
        return True

    def release(self) -> None:
        self._remove(self.new, self.old, self.lock)
        os.close(self._descriptor)

    def _take_lock(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(self._descriptor), self.lock.stat())
        except (BlockingIOError, FileNotFoundError):  # held, or released and removed since it was opened
            return False
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            # Some cluster file systems have no locks. There, whoever creates the scratch file has the slot.
            return not os.path.lexists(self.new)

    @staticmethod
    def _remove(*paths: Path) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                path.unlink()


def is_scratch(path: Path) -> bool:
    return re.match(r"\.[0-9a-f]{12}-\d+\.partial", path.name) is not None


@contextlib.contextmanager
def scratch_for(target: Path) -> Iterator[Scratch]:
    """Hold a free slot, with `new` an empty file. What killed writers left for the same target is removed first."""
    for slot in range(_SLOTS_CLEARED):
        left = Scratch(target, slot)
        if os.path.lexists(left.lock) and left.acquire():
            left.release()
    scratch = next(filter(Scratch.acquire, (Scratch(target, slot) for slot in itertools.count())))
    try:
        scratch.new.touch(exist_ok=False)
        yield scratch
    finally:
        scratch.release()
