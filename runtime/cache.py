"""The disk cache of object code. A disk error or a corrupt entry only causes a recompile.

An entry is a SHA-256 of its key and code, followed by the code. It is native code that we will run, so neither it nor
its folder is used if anyone but this user could have written to it.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import platformdirs

from . import signals

SIZE_LIMIT = 256 << 20

# The folder may hold other files too, which are left alone.
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.code(\.[0-9a-f]{16})?")
_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096  # The least disk space that an entry is assumed to take.
# A temporary file that is older than this is deleted.
_ABANDONED_SECONDS = 600
# Listing the folder is slow, so it is pruned only about this many times for each `limit` bytes written.
_PRUNINGS_PER_LIMIT = 256


def is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


@dataclass(frozen=True)
class Cache:
    """Keys are SHA-256 digests in hexadecimal."""

    folder: Path
    limit: int = SIZE_LIMIT
    # Set in a process that must change no file.
    is_read_only: ClassVar[bool] = False

    @staticmethod
    def of_user() -> "Cache":
        return Cache(Path(os.environ.get("STEPWELL_CACHE_DIR") or platformdirs.user_cache_dir("stepwell")).expanduser())

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """All access goes through this descriptor, so the folder that is used is the one that was checked."""
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not is_private(os.fstat(folder)):
                raise PermissionError(f"other users can write to {self.folder}")
            yield folder
        finally:
            os.close(folder)

    def load(self, key: str) -> bytes | None:
        try:
            with self._opened() as folder:
                descriptor = os.open(f"{key}.code", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                status = os.fstat(descriptor)
                is_entry = stat.S_ISREG(status.st_mode) and is_private(status) and status.st_size <= self.limit
                contents = os.read(descriptor, status.st_size) if is_entry else b""
                if not self.is_read_only:
                    with signals.suppress(OSError):
                        os.utime(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        checksum, code = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
        return code if checksum == _checksum(key, code) else None

    def store(self, key: str, code: bytes) -> None:
        """Raises `OSError` if the entry could not be kept."""
        if self.is_read_only:
            raise PermissionError("this process only reads the cache")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = f"{key}.code.{os.urandom(8).hex()}"
        with self._opened() as folder:
            try:
                with open(
                    os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
                ) as file:
                    file.write(_checksum(key, code) + code)
                os.replace(unfinished, f"{key}.code", src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                _remove(unfinished, folder)
            if int(key, 16) % max(1, self.limit // _PRUNINGS_PER_LIMIT) < len(code) + _BLOCK_BYTES:
                self._prune(folder)

    def _prune(self, folder: int) -> None:
        """Evict the least recently used entries beyond the limit, and abandoned temporary files."""
        room = self.limit
        for name, status in sorted(_our_files(folder).items(), key=lambda file: -file[1].st_mtime_ns):
            if name.endswith(".code"):
                room -= max(status.st_size, _BLOCK_BYTES)
            if room < 0 if name.endswith(".code") else status.st_mtime < time.time() - _ABANDONED_SECONDS:
                _remove(name, folder)

    def sizes(self) -> list[int]:
        """The bytes in each entry. Raises `OSError` if the folder cannot be used."""
        if not self.folder.exists():
            return []
        with self._opened() as folder:
            return [status.st_size for name, status in _our_files(folder).items() if name.endswith(".code")]

    def clear(self) -> None:
        if self.folder.exists():
            with self._opened() as folder:
                for name in _our_files(folder):
                    _remove(name, folder)


def _our_files(folder: int) -> dict[str, os.stat_result]:
    found = {}
    for name in filter(_OUR_FILES.fullmatch, os.listdir(folder)):
        # Another process may be pruning.
        with contextlib.suppress(FileNotFoundError):
            found[name] = os.stat(name, dir_fd=folder, follow_symlinks=False)
    return found


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
