"""IR to IR, and IR to object code. Start at `pipelines.py`, which lists the passes in order.

The folders, in pipeline order:

    importing/       upstream IR to `sw`, and the normal form that the later passes need
    sw/              passes on the `sw` dialect: inlining, grad and vmap, simplification, outlining of repeated ops
    to_linalg/       `sw` to `linalg.generic` on tensors
    tensors/         fusion and bufferization
    buffers/         in-place updates, packing and hoisting; later, memory planning
    cpu/             tiling, sorting, threads and vectors
    gpu/             instead of `cpu/`: kernels, NVVM, PTX and a simulator
    vector_math/     inline expansions of `exp`, `sin` and the like
    llvm/            cancellation, the llvm dialect and machine code

What the passes share:

    nests/           a `linalg.generic` as a loop nest over expressions
    analysis/        polynomials, shapes and aliasing
    base, runner, reproducer    the `Pass` class, running passes, and reporting a failure
    interrupts, shutdown        a signal or the interpreter's exit during a compile
    walk, folding               finding and editing ops, and folding `sw` ops
    emit, vectors, lowlevel     building ops
    abi, target                 the calling convention, and the CPUs

`native_runtime/` holds no passes: it generates the thread pool, allocators and other support code.
"""
