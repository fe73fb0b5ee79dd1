"""Passes on linalg ops over tensors, ending with bufferization. Start at `fuse.py`.

raise_loops sw-raise-loops: products in user loops become matmuls
symmetric_products  sw-symmetric-products: `x.T @ x` computes one triangle
narrow      sw-narrow: matmuls read bfloat16 directly
fuse        sw-fuse: producer-consumer fusion, then `sibling_fusion`
bufferize   sw-bufferize: buffers, layouts and loop orders, with `buffer_reuse` and `matmul_orientation`
"""
