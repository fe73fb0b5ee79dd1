"""Numbers a module's ops through their locations, so that any op derived from one can be traced back to it."""

from typing import TypeAlias

from mlir import ir

from ...passes.walk import blocks_of, nested_ops

# A file's name and a line of it.
Place: TypeAlias = tuple[str, int]

# An op's number is stored as a line number in this made-up file.
FILE = "op"


def number_of(op: ir.Operation) -> int:
    """The number of the op that `op` derives from, or 0 if there is none."""
    location = op.location
    return int(location.start_line) if location.is_a_file() and location.filename == FILE else 0


class Origins:
    """`places[number]` is the user's line that an op comes from."""

    def __init__(self) -> None:
        self.places: list[Place | None] = [None]

    def renumber(self, module: ir.Module) -> None:
        """Give each op a number of its own. Passes may have made several ops of one."""
        is_first = len(self.places) == 1
        for op in nested_ops(module.operation):
            place = None if op.name == "func.func" else place_of(op) if is_first else self.places[number_of(op)]
            op.location = ir.Location.file(FILE, len(self.places), 0)
            self.places.append(place)
            for argument in (argument for block in blocks_of(op) for argument in block.arguments):
                argument.set_location(op.location)


def place_of(op: ir.Operation) -> Place | None:
    location = op.location
    while location.is_a_name():
        location = location.child_loc
    # An op that the text gave no location has its place in that text, which the parser calls "-".
    return (location.filename, location.start_line) if location.is_a_file() and location.filename != "-" else None
