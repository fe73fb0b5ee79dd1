"""The page that shows a program from its source lines down to the assembly."""
