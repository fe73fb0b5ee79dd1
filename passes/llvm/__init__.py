"""The last passes, and code generation. Start at `to_llvm.py`.

    cancellation   sw-cancellation: makes user loops poll for cancellation
    to_llvm        sw-to-llvm: the calling convention, and lowering to the llvm dialect
    codegen        LLVM IR, object code and assembly, through the C API that `libllvm` binds
    partitions     splits a module for threads to compile, and links their objects
    float16        the float16 conversions that `codegen` links in on x86-64

This file must import nothing: a cache hit imports `libllvm`, and should not load the passes.
"""
