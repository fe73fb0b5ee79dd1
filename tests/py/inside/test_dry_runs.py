"""The kernel keeps the copies that `stepwell check` forks from changing files. ctypes stands in for a C extension."""

import ctypes
import mmap
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell.tools import seccomp
from stepwell.tools.dry_run import Stopped, dry_run

libc = ctypes.CDLL(None)
CONTENTS = b"precious".ljust(mmap.PAGESIZE)
KILLED = Stopped("makes a system call that could change a file or another process")
MADV_REMOVE = 9


def state():
    found = {path: path.lstat() for path in Path().rglob("*")}
    return {
        path: (s.st_mode, s.st_mtime_ns, s.st_nlink, path.is_file() and path.read_bytes()) for path, s in found.items()
    }


@pytest.fixture
def data():
    """An open descriptor of the file `data`, and the address of a shared mapping of it. No file may change."""
    Path("data").write_bytes(CONTENTS)
    Path("other").touch()
    Path("folder").mkdir()
    with open("data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        before = state()
        yield file.fileno(), ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        assert state() == before


def in_a_thread(work, *args):
    (thread := threading.Thread(target=work, args=args)).start()
    thread.join()


CHANGES = {
    "unlink": lambda *_: libc.unlink(b"data"),
    "unlinkat": lambda *_: libc.unlinkat(os.open(".", os.O_RDONLY), b"data", 0),
    "rmdir": lambda *_: libc.rmdir(b"folder"),
    "mkdir": lambda *_: libc.mkdir(b"new", 0o700),
    "truncate": lambda *_: libc.truncate(b"data", 0),
    "fopen": lambda *_: libc.fopen(b"data", b"w"),
    "creat": lambda *_: libc.creat(b"data", 0o600),
    "read and truncate": lambda *_: libc.open(b"data", os.O_RDONLY | os.O_TRUNC),
    "rename": lambda *_: libc.rename(b"other", b"data"),
    "link": lambda *_: libc.link(b"data", b"new"),
    "symlink": lambda *_: libc.symlink(b"data", b"new"),
    "chmod": lambda *_: libc.chmod(b"data", 0),
    "fchmod": lambda *_: libc.fchmod(os.open("data", os.O_RDONLY), 0),
    "utime": lambda *_: libc.utime(b"data", None),
    "system": lambda *_: libc.system(b"rm data"),
    "thread": lambda *_: in_a_thread(libc.unlink, b"data"),
    "ftruncate": lambda descriptor, _: libc.ftruncate(descriptor, 0),
    "mprotect": lambda _, at: (libc.mprotect(at, 1, mmap.PROT_READ | mmap.PROT_WRITE), libc.memset(at, 0, 4)),
    "madvise": lambda _, at: libc.madvise(at, mmap.PAGESIZE, MADV_REMOVE),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_from_c_is_stopped(name, data):
    assert dry_run(lambda: CHANGES[name](*data)) == KILLED


def test_what_is_already_open_is_not_written(data):
    descriptor, address = data
    assert dry_run(lambda: libc.write(descriptor, b"lost", 4)) == -1
    assert "Segmentation fault" in dry_run(lambda: libc.memset(address, 0, 4)).reason


def test_only_shared_addresses_stay_read_only():
    page, base = mmap.PAGESIZE, 0x1234 << 32
    # Nothing is mapped here, so a call that is let through fails.
    inside, outside = (base - page, base, base + page), (base - 2 * page, base + 2 * page, base + 2**32, base - 2**32)
    for address in (*inside, *outside):
        if not (child := os.fork()):
            try:
                libc.prctl(4, 0)  # PR_SET_DUMPABLE
                seccomp.confine([range(base - page, base + 2 * page)])
                libc.mprotect(ctypes.c_void_p(address), page, mmap.PROT_WRITE)
            finally:
                os._exit(0)
        assert (os.waitpid(child, 0)[1] != 0) == (address in inside)


def test_a_copy_reads_imports_starts_threads_and_compiles(data, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", "cache")

    def work():
        import colorsys  # noqa: F401

        in_a_thread(np.linalg.svd, np.ones((300, 300)) @ np.eye(300))
        slope = sw.grad(lambda x: (x * x).sum())(np.ones(400_000))
        return Path("data").read_bytes(), sorted(os.listdir()), slope.sum()

    assert dry_run(work) == (CONTENTS, ["data", "folder", "other"], 800_000)


def test_nothing_runs_where_the_kernel_refuses(data, monkeypatch):
    monkeypatch.setattr(seccomp, "_SET_MODE_FILTER", 99)
    assert "this system cannot keep one from changing files" in dry_run(lambda: libc.unlink(b"data")).reason
