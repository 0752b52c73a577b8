"""A fragmented MP4 file that stays playable whichever write fails."""

import contextlib
import io
import os
from pathlib import Path


class FragmentedMp4File:
    """A file for FFmpeg's MP4 muxer, which appends fragments, and at the end an index.

    The muxer rewrites the head to point at the index before it writes the index, so changes to what came before the
    last checkpoint wait until `finish`. After a failure the file is cut back to that checkpoint, or removed if it holds
    no frame. `write` never raises, since the muxer could not be closed after that: `checkpoint` and `finish` do.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("wb", buffering=0)
        self._position = self._size = 0
        self._header_size = self._playable_size = 0
        self._patches: list[tuple[int, bytes]] = []
        self._failure: OSError | None = None

    def write(self, data: bytes) -> int:
        if self._position < self._playable_size:
            self._patches.append((self._position, data))
        else:
            self._write_at(self._position, data)
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def _write_at(self, position: int, data: bytes) -> None:
        try:
            while data and not self._failure:
                written = os.pwrite(self._file.fileno(), data, position)
                position, data = position + written, data[written:]
        except OSError as error:
            self._failure = error

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def checkpoint(self) -> None:
        """Note that the file ends with a whole fragment, or with the header if this is the first checkpoint."""
        if self._failure:
            raise self._failure
        self._playable_size = self._size
        self._header_size = self._header_size or self._size

    def finish(self) -> None:
        with self._file:
            for position, data in self._patches:
                self._write_at(position, data)
            if self._failure:
                with contextlib.suppress(OSError):
                    if self._playable_size > self._header_size:
                        self._file.truncate(self._playable_size)
                    else:
                        self._path.unlink()
                raise self._failure
