"""Finds libLLVM and binds the part of its C API that we use."""

import ctypes
import functools
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from mlir._mlir_libs import _mlirDialectsLLVM

_HANDLE = _OUT = c_void_p

# Each function's result, then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "LLVMContextCreate": (_HANDLE,),
    "LLVMContextDispose": (None, _HANDLE),
    "LLVMContextSetDiscardValueNames": (None, _HANDLE, c_int),
    "LLVMCreateMemoryBufferWithMemoryRangeCopy": (_HANDLE, c_char_p, c_size_t, c_char_p),
    "LLVMCreatePassBuilderOptions": (_HANDLE,),
    "LLVMCreateTargetDataLayout": (_HANDLE, _HANDLE),
    "LLVMCreateTargetMachine": (_HANDLE, _HANDLE, c_char_p, c_char_p, c_char_p, c_int, c_int, c_int),
    "LLVMDisposeErrorMessage": (None, _HANDLE),
    "LLVMDisposeMemoryBuffer": (None, _HANDLE),
    "LLVMDisposeMessage": (None, _HANDLE),
    "LLVMDisposePassBuilderOptions": (None, _HANDLE),
    "LLVMDisposeTargetData": (None, _HANDLE),
    "LLVMDisposeTargetMachine": (None, _HANDLE),
    "LLVMGetBufferSize": (c_size_t, _HANDLE),
    "LLVMGetBufferStart": (_HANDLE, _HANDLE),
    "LLVMGetErrorMessage": (_HANDLE, _HANDLE),
    "LLVMGetTargetFromTriple": (c_int, c_char_p, _OUT, _OUT),
    "LLVMLinkModules2": (c_int, _HANDLE, _HANDLE),
    "LLVMParseIRInContext": (c_int, _HANDLE, _HANDLE, _OUT, _OUT),
    "LLVMRunPasses": (_HANDLE, _HANDLE, c_char_p, _HANDLE, _HANDLE),
    "LLVMSetModuleDataLayout": (None, _HANDLE, _HANDLE),
    "LLVMSetTarget": (None, _HANDLE, c_char_p),
    "LLVMTargetMachineEmitToMemoryBuffer": (c_int, _HANDLE, _HANDLE, c_int, _OUT, _OUT),
}


def llvm_version() -> str:
    """MLIR is released with LLVM, so this is its version too."""
    parts = [c_int() for _ in range(3)]
    ctypes.CDLL(_mlirDialectsLLVM.__file__).LLVMGetVersion(*map(ctypes.byref, parts))
    return ".".join(str(part.value) for part in parts)


@functools.cache
def library() -> ctypes.CDLL:
    """The libLLVM that MLIR's bindings link to, whatever other copies the process holds."""
    # A lookup in a library's handle also searches what that library depends on.
    llvm = ctypes.CDLL(_mlirDialectsLLVM.__file__)
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(llvm, name)
        function.restype, function.argtypes = result, parameters
    # Registering a back end is not thread-safe, so these calls keep the GIL.
    locked = ctypes.PyDLL(_mlirDialectsLLVM.__file__)
    for back_end in ("X86", "AArch64", "NVPTX"):
        for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter"):
            getattr(locked, f"LLVMInitialize{back_end}{part}")()
    # Strength reduction moves our hoisted index arithmetic back into inner loops whose bounds are dynamic.
    options = (c_char_p * 2)(b"stepwell", b"-disable-lsr")
    locked.LLVMParseCommandLineOptions(len(options), options, None)
    return llvm
