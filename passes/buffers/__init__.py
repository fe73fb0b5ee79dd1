"""Passes on bufferized IR that decide where data lives. Each file is one pass; `hoist.py` is the simplest.

update_in_place   sw-update-in-place: keeps a loop-carried array in one buffer
pack              sw-pack: copies reused operands into a better layout
hoist             sw-hoist: moves invariant nests out of loops
plan_memory       sw-plan-memory: assigns stack or scratch memory; it runs late, after vectorization
"""
