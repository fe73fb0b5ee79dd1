"""The kernels for each kind of nest. passes/gpu/mapping.py chooses among them. Start reading at elementwise.py.

- reductions, rows: reductions, alone or fused with the nests that follow along the same rows
- matmul_matching, matmul, tiles, feeds: matmuls; cublas: those that cuBLAS takes
- attention, softmax, attention_kernel: fused attention
- ordered, scans, scatter: nests whose points must run in order
- scalar_loops: scalar user loops, run by one thread; grids: those whose iterations are independent
"""
