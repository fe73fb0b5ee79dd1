"""Turns Python functions into `sw` graphs, and runs the compiled result. Start reading at `api.py`.

The folders, in the order in which a call passes through them:

    execution/          the function that `compile` returns: tests guards, runs a graph, or starts a capture
    capture/            interprets the function's bytecode; `bytecodes/` hides the differences between Python versions
    device_libraries/   gives operations on PyTorch's and CuPy's device arrays their own library's meaning
    numpy_ops/          expresses each NumPy function in `sw` primitives
    tracing/            the stand-ins that record those primitives, and the finished graph

Built on those:

    transforms/         `grad`, `vjp` and `vmap`
    export/             whole programs with declared sizes, which can be saved or compiled for C
    aten/               the second front end, for PyTorch's ATen graphs
    explain_page/       the HTML page of `explain`

The modules beside this file hold the other public names (`Tensor`, `Module`, `tree`, `explain`, `teach`) and what the
folders share (options, errors, cache keys, logging).
"""
