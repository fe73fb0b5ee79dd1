"""`vmap` and `grad` as Python sees them. The passes do the work; these modules mark what they work on."""
