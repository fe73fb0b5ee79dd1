"""IR to IR, and IR to object code."""
