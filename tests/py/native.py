"""Hand-written LLVM IR, compiled and loaded, for tests of what lies below the passes."""

import ctypes
import functools
import struct

from stepwell.passes.llvm.codegen import object_code
from stepwell.passes.native_runtime import support_object
from stepwell.passes.target import find_target
from stepwell.runtime import context as contexts
from stepwell.runtime.loader import CodeObject


@functools.cache
def load(llvm_ir, cpu="host"):
    return CodeObject(object_code(llvm_ir, find_target(cpu)))


def function(code, name, result, *parameters):
    return ctypes.CFUNCTYPE(result, *parameters)(code.address(name))


def new_context(workers=1):
    if not contexts.has_support():
        contexts.install_support(CodeObject(support_object(find_target("host"))))
    context = contexts.Context()
    context.fields.workers = workers
    return context


def call_entry(llvm_ir, context, *arguments):
    entry = contexts.ENTRY(load(llvm_ir).address("entry"))
    return entry(context.address, struct.pack(f"{len(arguments)}q", *arguments), context.results_address)
