"""Python functions to `sw` graphs."""
