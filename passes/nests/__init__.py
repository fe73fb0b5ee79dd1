"""A `linalg.generic` as a loop nest over expressions, which is how the passes between linalg and vectors see it.

A pass reads an op as a `Nest`, transforms that, and writes it back. Start at `nest.py`, then `expr.py`.

    nest, expr, memories      the representation: loops and stores, scalar expressions, tensors and buffers
    reader, writer, emitter   from IR to nests, and back
    nest_pass                 the base class of such passes
    scalar_ops                the elementwise primitives as expressions
    dependence                dependence tests
    cost, matmul_tiles        the cost model, loop order, vector axis and matmul tile shapes
    index_splitting           splitting a loop where a comparison of its index changes
    joins                     the form of a fused concatenation
    searches                  reductions that may stop at their first hit
    loop_motion               moving ops out of user loops
"""
