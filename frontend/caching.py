"""Cache keys, and object code that is loaded from the disk cache or else compiled and stored there."""

import functools
import hashlib
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from .. import dialects, passes, runtime
from ..passes.interrupts import checkpoint, interruptible
from ..passes.llvm.libllvm import llvm_version
from ..passes.target import Target
from ..runtime.cache import Cache
from .log import log
from .progress import progress
from .stopwatch import Stopwatch

# The source that compiles and runs a graph. A change to the front end shows in the graph itself.
BACK_END = dialects, passes, runtime


class Key:
    """Identifies object code by `parts`, the target, and the versions of LLVM and of Stepwell's source."""

    def __init__(self, target: Target, parts: Mapping[str, object]) -> None:
        everything = {**parts, "target": target, "mlir": llvm_version(), "stepwell": source_digest(*BACK_END)}
        self.parts = "".join(f"\n  {name}: {part!r}" for name, part in everything.items())
        self.digest = digest_of(self.parts)


class Code(NamedTuple):
    contents: bytes
    is_from_disk: bool


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@interruptible
def cached(name: str, key: Key, compile_: Callable[[], bytes]) -> Code:
    cache = Cache.of_user()
    contents = cache.load(key.digest)
    log("cache", f"cache {'miss' if contents is None else 'hit'} for {name}, key {key.digest}{key.parts}")
    if contents is not None:
        return Code(contents, is_from_disk=True)
    with progress(name):
        contents = compile_()
    checkpoint()
    try:
        cache.store(key.digest, contents)
    except OSError as error:
        log("cache", f"the code of {name} is not kept: {error}")
    return Code(contents, is_from_disk=False)


def support_code(target: Target) -> bytes:
    """The object code of the thread pool and the allocator."""

    def compile_() -> bytes:
        from ..passes.native_runtime import support_object

        return support_object(target)

    return cached("the support code", Key(target, {"support": "pthreads"}), compile_).contents


def helper_code(name: str, target: Target) -> bytes:
    """The object code that `define_<name>` in `passes/native_runtime/<name>.py` generates."""

    def compile_() -> bytes:
        from ..passes import native_runtime

        module = importlib.import_module(f".{name}", native_runtime.__name__)
        return native_runtime.helper_object(getattr(module, f"define_{name}"), target)

    # The code may read Python objects, and the size of their header differs between Python builds.
    key = Key(target, {"helper": name, "header": object.__basicsize__})
    # This may be in the middle of a call that `explain` times.
    return Stopwatch().timing(cached)(f"the {name} code", key, compile_).contents


@functools.cache
def source_digest(*packages: ModuleType) -> str:
    digest = hashlib.sha256()
    for package in packages:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
