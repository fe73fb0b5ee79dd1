"""The CPU's schedule: the passes that turn loop nests on buffers into tiles, threads and vectors.

    sorting/          expands sorts and `sw.nonzero` into calls, and later defines the callees
    tile/             cuts groups of nests into the tiles of an `scf.forall`; start reading here
    spread_loops/     runs the independent iterations of user loops across lanes and threads
    parallelize.py    outlines each `scf.forall` as a kernel for the thread pool
    vectorize/        lowers each nest to loops over vectors
    time_kernels.py   instruments the kernels, for the timings that `explain` shows

`passes/pipelines.py` gives their order.
"""
