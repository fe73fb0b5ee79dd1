"""A `linalg.generic` as a loop nest over expressions, which is how the passes between linalg and vectors see it."""
