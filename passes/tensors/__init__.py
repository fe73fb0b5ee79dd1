"""Passes on linalg ops over tensors, ending with bufferization. Start at `fuse.py`.

narrow      sw-narrow: matmuls read bfloat16 directly
fuse        sw-fuse: producer-consumer fusion, then `sibling_fusion`
bufferize   sw-bufferize: buffers, layouts and loop orders, with `buffer_reuse` and `matmul_orientation`
"""
