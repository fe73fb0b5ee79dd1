"""Analyses that several passes share. None of them changes the IR.

polynomial   integer polynomials for sizes and indices; start here
shapes       the dynamic sizes of tensors and buffers
aliasing     which buffers may overlap, and the memory effects of ops
exits        the blocks that end the call
"""
