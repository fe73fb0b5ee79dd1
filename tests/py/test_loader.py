import gc
import math
import subprocess
import sys
from ctypes import c_double, c_int64
from pathlib import Path

import pytest
from native import function, load

from stepwell.dialects.elementwise import TRANSCENDENTALS
from stepwell.passes.llvm.codegen import object_code
from stepwell.passes.native_runtime import support_object
from stepwell.passes.target import TARGETS, find_target
from stepwell.runtime.loader import CodeObject
from stepwell.runtime.loader.elf import UNDEFINED, ElfObject, LoadError
from stepwell.runtime.loader.imports import IMPORTS, import_address
from stepwell.runtime.loader.relocations import ARCHITECTURES

# Constants, data, zeros, a table of addresses, a call to an import and the address of one.
PROGRAM = """
@weights = internal constant [3 x double] [double 1.5, double 2.5, double 3.5]
@functions = internal constant [3 x ptr] [ptr @sin, ptr @cos, ptr @scaled]
@scale = global double 1.25
@calls = internal global i64 0
declare double @sin(double)
declare double @cos(double)
declare double @erf(double)
declare double @tan(double)

define double @scaled(double %x) {
  %scale = load double, ptr @scale
  %product = fmul double %x, %scale
  %y = call double @erf(double %product)
  ret double %y
}

define double @apply(i64 %i, double %x) {
  %weight_at = getelementptr double, ptr @weights, i64 %i
  %function_at = getelementptr ptr, ptr @functions, i64 %i
  %weight = load double, ptr %weight_at
  %function = load ptr, ptr %function_at
  %y = call double %function(double %x)
  %weighted = fmul double %y, %weight
  %result = fadd double %weighted, 0.1
  ret double %result
}

define i64 @count() {
  %before = atomicrmw add ptr @calls, i64 1 monotonic
  ret i64 %before
}

define ptr @address_of_tan() {
  ret ptr @tan
}
"""


def protection(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, flags = line.split()[:2]
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return flags
    return None


def test_references_of_every_kind_resolve():
    code = load(PROGRAM)
    apply, count = function(code, "apply", c_double, c_int64, c_double), function(code, "count", c_int64)
    expected = [1.5 * math.sin(0.5), 2.5 * math.cos(0.5), 3.5 * math.erf(0.625)]
    assert [apply(i, 0.5) for i in range(3)] == [value + 0.1 for value in expected]
    assert [count(), count()] == [0, 1]
    assert function(code, "address_of_tan", c_int64)() == import_address("tan")


def test_code_is_never_writable_and_is_unmapped_with_its_object():
    code = CodeObject(object_code(PROGRAM, find_target("host")))
    address = code.address("apply")
    assert (protection(address), protection(code.address("scale"))) == ("r-xp", "rw-p")
    del code
    gc.collect()
    assert protection(address) != "r-xp"


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_needs_only_known_relocations_and_imports(target):
    for data in (object_code(PROGRAM, target), support_object(target)):
        elf, architecture = ElfObject(data), ARCHITECTURES[target.architecture]
        assert elf.machine == architecture.elf_machine
        assert {relocation.kind for relocation in elf.relocations} <= set(architecture.rules)
        assert {symbol.name for symbol in elf.symbols[1:] if symbol.section == UNDEFINED} <= IMPORTS


def test_every_import_exists():
    assert {name + suffix for name in TRANSCENDENTALS for suffix in ("", "f")} <= IMPORTS
    assert all(import_address(name) for name in IMPORTS)


def test_refusals():
    host = find_target("host")
    other = next(target for target in TARGETS.values() if target.architecture != host.architecture)
    good = object_code(PROGRAM, host)
    for data, reason in [
        (object_code(PROGRAM.replace("@tan", "@getpid"), host), "may not import 'getpid'"),
        (object_code(PROGRAM, other), "was not compiled for"),
        (b"text" * 100, "not a 64-bit relocatable ELF object"),
        *((good[:size], "malformed") for size in range(0, len(good), 97)),
    ]:
        with pytest.raises(LoadError, match=reason):
            CodeObject(data)
    with pytest.raises(LoadError, match="does not export 'weights'"):
        CodeObject(good).address("weights")


def test_loading_needs_no_llvm():
    script = """
import sys
from stepwell.runtime import context, loader
context.install_support(loader.CodeObject(sys.stdin.buffer.read()))
print(context.acquire().fields.workers > 0, "mlir" in sys.modules, "libLLVM" in open("/proc/self/maps").read())
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=support_object(find_target("host")))
    assert output == b"True False False\n"
