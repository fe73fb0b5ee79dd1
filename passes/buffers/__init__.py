"""Passes on bufferized IR that decide where data lives. `hoist.py` is the simplest.

update_in_place   sw-update-in-place: keeps a loop-carried array in one buffer
split_joins       sw-split-joins: a nest for each part of a fused concatenation
pack              sw-pack: copies reused operands into a better layout
hoist             sw-hoist: moves invariant nests out of loops
lazy_zeros        sw-lazy-zeros: leaves the pages of sparse buffers untouched, with store_counts and pages
plan_memory       sw-plan-memory: assigns stack or scratch memory, with liveness and slot_pools; it runs late
"""
