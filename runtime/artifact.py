"""Reads and writes `.swp` files. docs/swp-format.md describes them."""

import contextlib
import functools
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from . import context, cpus, schema
from .cuda import abi as device_abi
from .cuda.abi import BACKENDS, CPU
from .cuda.launch import DeviceLauncher
from .errors import ArtifactError
from .launch import launcher
from .loader import CodeObject
from .plan import Plan
from .program import Failure, Program, fail_by
from .signature import Signature
from .structure import Types, leaf_numbers

FORMAT, VERSION = "stepwell", 2

MANIFEST, CHECKSUM, WEIGHTS, IR = "manifest.json", "manifest.sha256", "weights.safetensors", "program.mlir"

# Members are stored uncompressed. If someone recompressed the file, they may exceed its size by this much in total.
_MAX_INFLATED_BYTES = 16 << 20


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Weight:
    """An array that is dense in the axis order `order`, or a NumPy scalar if that is None."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    order: tuple[int, ...] | None


@dataclass(frozen=True)
class Code:
    """`object` and `support` name the members that hold the program and its thread pool and allocator."""

    target: str
    abi: int
    symbol: str
    object: str
    support: str


@dataclass(frozen=True)
class Manifest:
    name: str
    signature: Signature
    plan: Plan
    failures: tuple[Failure, ...]
    weights: tuple[Weight, ...]
    code: tuple[Code, ...] = ()
    members: tuple[Member, ...] = ()
    backend: str = CPU

    @property
    def abi(self) -> int:
        """The calling convention that this release has for the backend."""
        return context.ABI if self.backend == CPU else device_abi.VERSION


@dataclass(frozen=True)
class Compiled:
    """A program's code for one target, in the current calling convention."""

    symbol: str
    object: bytes
    support: bytes


@dataclass(frozen=True)
class Artifact:
    """The contents of a file, after every checksum has been verified."""

    manifest: Manifest
    weights: dict[str, Any]
    members: Mapping[str, bytes]

    @property
    def ir(self) -> str:
        return self.members[IR].decode()

    def best_code(self) -> Code | None:
        """The code for the best target that this machine can run, and no better than STEPWELL_CPU if that is set."""
        ranked = [*cpus.NEEDS]
        ceiling = os.environ.get("STEPWELL_CPU", "")
        usable = filter(cpus.runs_here, ranked[ranked.index(ceiling) if ceiling in ranked else 0 :])
        current = {code.target: code for code in self.manifest.code if code.abi == self.manifest.abi}
        return next((current[target] for target in usable if target in current), None)

    def program(self, types: Types, recompile: Callable[["Artifact"], Compiled]) -> Program:
        manifest = self.manifest
        if (code := self.best_code()) is None:
            compiled = recompile(self)
        else:
            compiled = Compiled(code.symbol, self.members[code.object], self.members[code.support])
        fail = functools.partial(fail_by, manifest.failures)
        entry, backend = (manifest.plan, mapped(compiled, manifest.name), compiled.symbol), manifest.backend
        launch = (
            launcher(*entry, fail)
            if backend == CPU
            else DeviceLauncher(*entry, backend, fail, weights=len(self.weights))
        )
        recipe = Artifact.program, (self, types, recompile)
        return Program(manifest.signature, self.weights, manifest.plan.written, launch, types, backend, recipe)


def mapped(compiled: Compiled, name: str) -> CodeObject:
    """The program's code, ready to be called."""
    if not context.has_support():
        context.install_support(CodeObject(compiled.support))
    return CodeObject(compiled.object, name)


def describe_weight(name: str, value: np.ndarray | np.generic) -> Weight:
    slowest_first = sorted(range(value.ndim), key=lambda axis: 0 if value.flags.c_contiguous else -value.strides[axis])
    return Weight(name, value.dtype, value.shape, tuple(slowest_first) if isinstance(value, np.ndarray) else None)


def as_stored(weight: Weight, value: Any) -> np.ndarray:
    """The weight as a real array with its axes in memory order: safetensors stores only real, C-order arrays."""
    array = np.asarray(value).transpose(weight.order)
    return np.stack([array.real, array.imag], axis=-1) if weight.dtype.kind == "c" else array


def _from_stored(weight: Weight, stored: np.ndarray) -> Any:
    order = weight.order or ()
    shape = tuple(weight.shape[axis] for axis in order)
    expected = as_stored(replace(weight, order=()), np.zeros((), weight.dtype))
    if (stored.dtype, stored.shape) != (expected.dtype, shape + expected.shape) or len(order) != len(weight.shape):
        raise ValueError(f"the weight {weight.name!r} is not what the manifest says")
    array = stored.reshape(-1).view(weight.dtype).reshape(shape).transpose(np.argsort(order).tolist())
    return array[()] if weight.order is None else array


def _sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def write(path: Path, manifest: Manifest, weights: Mapping[str, Any], ir: str, code: Mapping[str, Compiled]) -> None:
    stored = {weight.name: as_stored(weight, weights[weight.name]) for weight in manifest.weights}
    members, listed = {IR: ir.encode(), WEIGHTS: safetensors.numpy.save(stored)}, []
    for target, compiled in code.items():
        listed.append(each := Code(target, manifest.abi, compiled.symbol, f"{target}/program.o", f"{target}/support.o"))
        members |= {each.object: compiled.object, each.support: compiled.support}
    sums = tuple(Member(name, len(contents), _sha256(contents)) for name, contents in members.items())
    try:
        program = schema.encode(replace(manifest, code=tuple(listed), members=sums))
    except ValueError as error:
        raise ArtifactError(f"cannot save {manifest.name}: {error}") from None
    text = json.dumps({"format": FORMAT, "version": VERSION, "program": program}, indent=1).encode()
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, contents in {MANIFEST: text, CHECKSUM: _sha256(text).encode(), **members}.items():
            # Without a date, equal programs give equal files.
            archive.writestr(zipfile.ZipInfo(name), contents)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a temporary file that atomically replaces `path` on success, and keeps the permissions that it had."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file")
    unfinished = path.with_name(f".stepwell-{os.urandom(8).hex()}")
    try:
        file = unfinished.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if path.exists():
                unfinished.chmod(path.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report any error in the block as an `ArtifactError` about `path`. Zip, JSON and ELF parsers raise all kinds."""
    try:
        yield
    except ArtifactError as error:
        raise ArtifactError(f"cannot load {path}: {error}") from error.__cause__
    except Exception as error:
        raise ArtifactError(f"cannot load {path}: it is damaged, or no Stepwell program ({error})") from error


def read(path: Path) -> Artifact:
    with path.open("rb") as file, blaming(path), zipfile.ZipFile(file) as archive:
        room = os.fstat(file.fileno()).st_size + _MAX_INFLATED_BYTES

        def contents_of(name: str, size: int | None = None) -> bytes:
            nonlocal room
            info = archive.getinfo(name)
            room -= info.file_size
            if room < 0 or size not in (None, info.file_size):
                raise ValueError(f"{name} has the wrong size")
            with archive.open(info) as member:
                return member.read(info.file_size)

        manifest = _manifest(contents_of(MANIFEST), lambda: contents_of(CHECKSUM))
        if sorted(archive.namelist()) != sorted([MANIFEST, CHECKSUM, *(member.name for member in manifest.members)]):
            raise ValueError("its members are not those of the manifest")
        members = {member.name: contents_of(member.name, member.size) for member in manifest.members}
        for member in manifest.members:
            if _sha256(members[member.name]) != member.sha256:
                raise ValueError(f"{member.name} does not match its checksum")
        _check_sizes(manifest, members)
        stored = safetensors.numpy.load(members.pop(WEIGHTS))
        return Artifact(
            manifest, {each.name: _from_stored(each, stored[each.name]) for each in manifest.weights}, members
        )


def _manifest(text: bytes, checksum: Callable[[], bytes]) -> Manifest:
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("its manifest is of another format")
    if (version := document["version"]) > VERSION:
        raise ArtifactError(f"it has format version {version}, which needs a newer Stepwell: this one reads {VERSION}")
    if version < 1 or checksum().strip() != _sha256(text).encode():
        raise ValueError(f"{MANIFEST} does not match its checksum")
    if version == 1:
        # Its plan also lists the inputs to restore after a case that only Python can run. Now no write is undone.
        del document["program"]["plan"]["undone"]
    return schema.decode(Manifest, document["program"])


def _check_sizes(manifest: Manifest, members: Mapping[str, bytes]) -> None:
    plan, weights = manifest.plan, manifest.weights
    if manifest.backend not in BACKENDS:
        raise ValueError("its backend is unknown")
    if sum(math.prod(weight.shape) * weight.dtype.itemsize for weight in weights) > len(members[WEIGHTS]):
        raise ValueError("the manifest lists more weights than the file holds")
    input_count = len(manifest.signature.inputs) + len({weight.name for weight in weights})
    if plan.input_count != input_count or not {*plan.written} <= {*range(input_count)}:
        raise ValueError("the plan does not take the program's inputs")
    if len(plan.results) > context.RESULT_SLOTS or not {*leaf_numbers(manifest.signature.result)} <= {
        *range(len(plan.outputs))
    }:
        raise ValueError("the plan does not give the program's outputs")
    if not {IR, *(name for code in manifest.code for name in (code.object, code.support))} <= members.keys():
        raise ValueError("a member is missing")
