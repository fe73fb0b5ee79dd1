"""From the llvm dialect to LLVM IR, and on to object code or assembly."""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from contextlib import ExitStack

from mlir import ir
from mlir._mlir_libs._mlirDialectsLLVM import translate_module_to_llvmir

from ...dialects import IRError
from ...runtime.signals import raised_by_signal_handler
from ..lowlevel import new_module
from ..target import Target
from . import partitions
from .float16 import define_conversions
from .libllvm import library

# Kernels arrive vectorised and unrolled, so most of `default<O2>` would only cost time.
_COMBINE = "instcombine<no-verify-fixpoint>"
_PIPELINE = (
    "always-inline,globaldce,"
    f"function(lower-expect,sroa,early-cse<memssa>,simplifycfg,{_COMBINE},"
    "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm),loop(indvars,loop-deletion),"
    f"gvn,loop-load-elim,{_COMBINE},adce,simplifycfg)"
)

# Values of the enums in LLVM's C API.
_OPTIMISE_NONE = 0
_OPTIMISE_DEFAULT = 2
_POSITION_INDEPENDENT = 2
_DEFAULT_CODE_MODEL = 0
_ASSEMBLY_FILE = 0
_OBJECT_FILE = 1


class CodegenError(Exception):
    """LLVM refused a module."""


def require_lowered(module: ir.Module) -> None:
    """Raises `IRError` at an op outside the llvm dialect, which would crash the translation."""
    strays = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not op.name.startswith(("llvm.", "nvvm.")):
            strays.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    if len(strays) > 1:  # The first is the module itself, and a cast is left only for the sake of another op.
        stray = min(strays[1:], key=lambda op: op.name == "builtin.unrealized_conversion_cast")
        raise IRError.at(stray, "must be lowered to the llvm dialect before code generation")


def llvm_ir(module: ir.Module) -> str:
    require_lowered(module)
    return translate_module_to_llvmir(module.operation)


def object_code(llvm_ir: str, target: Target, optimise: bool = True, passes: str = "") -> bytes:
    """A position-independent, relocatable ELF object. `passes` are LLVM's, to run instead of the usual ones."""
    return _compile(llvm_ir, target, _OBJECT_FILE, optimise, passes or _PIPELINE * optimise)


def object_code_in_parallel(llvm_ir: str, target: Target) -> bytes:
    """Like `object_code`. The functions of a large module are compiled on several threads, which need no GIL."""
    if len(parts := partitions.split(llvm_ir)) == 1:
        return object_code(llvm_ir, target)
    library()
    if "half" in llvm_ir:
        _half_conversions()
    try:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(object_code, parts, itertools.repeat(target)))
    except RuntimeError as error:  # No thread starts while the interpreter exits.
        if raised_by_signal_handler(error):
            raise
        objects = [object_code(part, target) for part in parts]
    return partitions.link(objects)


def assembly(llvm_ir: str, target: Target, passes: str = _PIPELINE) -> str:
    return _compile(llvm_ir, target, _ASSEMBLY_FILE, optimise=True, passes=passes).decode(errors="replace")


def _compile(text: str, target: Target, file_type: int, optimise: bool, passes: str) -> bytes:
    # Nothing here is shared between calls, so threads may compile at once.
    llvm = library()
    with ExitStack() as cleanup:
        machine = _target_machine(target, optimise)
        cleanup.callback(llvm.LLVMDisposeTargetMachine, machine)
        context = llvm.LLVMContextCreate()
        cleanup.callback(llvm.LLVMContextDispose, context)  # This frees its modules too.
        module = _parse(text, context)
        needs_conversions = target.architecture == "x86_64" and "half" in text
        if needs_conversions and llvm.LLVMLinkModules2(module, _parse(_half_conversions(), context)):
            raise CodegenError("cannot link the float16 conversions")
        llvm.LLVMContextSetDiscardValueNames(context, True)
        llvm.LLVMSetTarget(module, target.triple.encode())
        layout = llvm.LLVMCreateTargetDataLayout(machine)
        cleanup.callback(llvm.LLVMDisposeTargetData, layout)
        llvm.LLVMSetModuleDataLayout(module, layout)

        options = llvm.LLVMCreatePassBuilderOptions()
        cleanup.callback(llvm.LLVMDisposePassBuilderOptions, options)
        if passes and (error := llvm.LLVMRunPasses(module, passes.encode(), machine, options)):
            raise _error(llvm.LLVMGetErrorMessage(error), llvm.LLVMDisposeErrorMessage)

        message, output = ctypes.c_void_p(), ctypes.c_void_p()
        outputs = ctypes.byref(message), ctypes.byref(output)
        if llvm.LLVMTargetMachineEmitToMemoryBuffer(machine, module, file_type, *outputs):
            raise _error(message, llvm.LLVMDisposeMessage)
        cleanup.callback(llvm.LLVMDisposeMemoryBuffer, output)
        return ctypes.string_at(llvm.LLVMGetBufferStart(output), llvm.LLVMGetBufferSize(output))


@functools.cache
def _half_conversions() -> str:
    return llvm_ir(new_module(define_conversions))


def _target_machine(target: Target, optimise: bool) -> int:
    llvm, triple = library(), target.triple.encode()
    back_end, message = ctypes.c_void_p(), ctypes.c_void_p()
    if llvm.LLVMGetTargetFromTriple(triple, ctypes.byref(back_end), ctypes.byref(message)):
        raise _error(message, llvm.LLVMDisposeMessage)
    cpu = "generic" if target.architecture == "aarch64" else target.level
    settings = _OPTIMISE_DEFAULT if optimise else _OPTIMISE_NONE, _POSITION_INDEPENDENT, _DEFAULT_CODE_MODEL
    return llvm.LLVMCreateTargetMachine(back_end, triple, cpu.encode(), target.features.encode(), *settings)


def _parse(text: str, context: int) -> ctypes.c_void_p:
    llvm, encoded = library(), text.encode()
    source = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy(encoded, len(encoded), b"stepwell")
    module, message = ctypes.c_void_p(), ctypes.c_void_p()
    if llvm.LLVMParseIRInContext(context, source, ctypes.byref(module), ctypes.byref(message)):  # It frees `source`.
        raise _error(message, llvm.LLVMDisposeMessage)
    return module


def _error(message: ctypes.c_void_p, dispose: Callable[[ctypes.c_void_p], None]) -> CodegenError:
    error = CodegenError(ctypes.string_at(message).decode(errors="replace"))
    dispose(message)
    return error
