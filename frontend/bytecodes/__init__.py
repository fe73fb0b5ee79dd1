"""Python's bytecode as one instruction set for all versions, and functions that run parts of it natively."""
