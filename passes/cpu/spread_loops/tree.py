"""A loop as a tree of statements over pure expressions.

What a statement defines is a variable: an expression "dim" with a number of its own. So `expr.dims` has a bit for each
variable that `expr` depends on, and sets of variables are masks. Later variables have higher numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from mlir import ir

from ...analysis.polynomial import Size, atoms
from ...nests import expr as ex
from ...nests.expr import Expr
from .ranges import Scope

# An expression that is loaded once, before the loop, from the buffer `payload` at index `args[1]`. It is 0 unless
# `args[0]` says that the load is safe.
FETCH = "fetch"


class Unsuitable(Exception):
    """The loop contains something that must run sequentially, such as a call back into Python."""


@dataclass(eq=False)
class Compute:
    """Marks where the program computes a value, for the cost model and to place expensive ops.

    Cheap ops are emitted where they are first used.
    """

    value: Expr


@dataclass(eq=False)
class Access:
    buffer: ir.Value
    index: Size
    scope: Scope


@dataclass(eq=False)
class Load(Access):
    result: Expr


@dataclass(eq=False)
class Store(Access):
    value: Expr


@dataclass(eq=False)
class Check:
    condition: Expr


@dataclass(eq=False)
class Allocation:
    """A temporary that is local to one iteration, and at most `longest` elements long."""

    buffer: ir.Value
    longest: Size


@dataclass(eq=False)
class ArrayOp:
    """A linalg op, copied unchanged. `uses` maps the scalars that it captures; `work` is in `sw-tile`'s units.

    `overwrites` are the stores that begin here: a reduction's begin at its fill. `extents` has the indices of their
    parallel loops, and `loaded` is the mask of the variables that stand for what the op loads.
    """

    op: ir.Operation
    uses: dict[ir.Value, Expr]
    accesses: Sequence[Access] = ()
    work: Size = 1
    overwrites: Sequence[Store] = ()
    extents: dict[Expr, Size] = field(default_factory=dict)
    loaded: int = 0


@dataclass(eq=False)
class Merge:
    """A result of a branch (a phi), and its value from each arm. None stands for a value that is never used."""

    result: Expr
    values: Sequence[Expr | None]


@dataclass(eq=False)
class Branch:
    condition: Expr
    arms: list[list[Statement]]
    merges: list[Merge]


@dataclass(eq=False)
class Carried:
    variable: Expr
    start: Expr
    next: Expr


@dataclass(eq=False)
class Loop:
    """`variables` is the mask of those defined inside. `exits` maps each result to its value when the loop ends."""

    carried: list[Carried]
    body: list[Statement]
    exits: dict[Expr, Expr]
    variables: int


@dataclass(eq=False)
class While(Loop):
    """The condition is tested after each iteration."""

    condition: Expr


@dataclass(eq=False)
class For(Loop):
    """A counted loop, whose exits are carried variables. `scope` holds in its body; `is_tiles` marks a forall."""

    index: Expr
    start: Expr
    stop: Expr
    step: Expr
    scope: Scope
    is_tiles: bool = False

    @property
    def span(self) -> Size:
        return ex.as_size(self.stop) - ex.as_size(self.start)


Statement: TypeAlias = Compute | Load | Store | Check | Allocation | ArrayOp | Branch | While | For


def bodies(statement: Statement) -> list[list[Statement]]:
    return [statement.body] if isinstance(statement, Loop) else statement.arms if isinstance(statement, Branch) else []


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for body in bodies(statement):
            yield from walk(body)


def accesses(statements: Iterable[Statement]) -> list[Access]:
    found: list[Access] = []
    for each in walk(statements):
        found += each.accesses if isinstance(each, ArrayOp) else [each] if isinstance(each, Access) else []
    return found


def controls(statement: Statement) -> list[Expr]:
    """The expressions that a statement uses, apart from those that it only assigns to its variables (`flows`)."""
    match statement:
        case Load():
            return atoms(statement.index)
        case Store():
            return [statement.value, *atoms(statement.index)]
        case Check() | Branch() | While():
            return [statement.condition]
        case For():
            return [statement.start, statement.stop, statement.step]
        case ArrayOp():
            return list(statement.uses.values())
    return []


def flows(statement: Statement) -> list[tuple[Expr, Expr]]:
    """Pairs each variable that a branch or a loop defines with each value that may be assigned to it."""
    if isinstance(statement, Branch):
        return [(merge.result, value) for merge in statement.merges for value in merge.values if value is not None]
    if isinstance(statement, Loop):
        carried = [(each.variable, value) for each in statement.carried for value in (each.start, each.next)]
        return [*carried, *statement.exits.items()]
    return []


def operands(statements: Iterable[Statement]) -> list[Expr]:
    """Every expression that the statements use, at any depth."""
    return [expr for each in walk(statements) for expr in (*controls(each), *(value for _, value in flows(each)))]


def mask_of(exprs: Iterable[Expr]) -> int:
    mask = 0
    for expr in exprs:
        mask |= expr.dims
    return mask


def reached(mask: int, edges: Sequence[tuple[int, int]]) -> int:
    """The transitive closure of `mask`: each edge `(source, target)` adds `target` if `source` overlaps the mask."""
    while True:
        before = mask
        for source, target in edges:
            if mask & source:
                mask |= target
        if mask == before:
            return mask


def sources(loop: For, mask: int) -> int:
    """The variables of a loop from which those in `mask` are computed."""
    edges = []
    for each in walk([loop]):
        control = mask_of(controls(each))
        edges += [(variable.dims, value.dims | control) for variable, value in flows(each)]
        if isinstance(each, Load | For):
            edges.append(((each.result if isinstance(each, Load) else each.index).dims, control))
    return reached(mask, edges)


def prune(loop: For, wanted: Sequence[Expr]) -> None:
    """Removes code that no side effect and no `wanted` value needs. Loops stay, since one may never terminate."""
    live: set[Expr] = set()
    kept: set[Statement] = set()

    def need(exprs: Iterable[Expr]) -> None:
        live.update(ex.nodes(exprs, lambda node: node not in live))

    def visit(statement: Statement) -> bool:
        inner = [visit(each) for body in bodies(statement) for each in reversed(body)]
        needed = [value for variable, value in flows(statement) if variable in live]
        if isinstance(statement, Compute | Load):
            is_kept = (statement.value if isinstance(statement, Compute) else statement.result) in live
        else:
            is_kept = not isinstance(statement, Branch) or any(inner) or bool(needed)
        if is_kept:
            kept.add(statement)
            need([*controls(statement), *needed])
        return is_kept and not isinstance(statement, Compute)

    need(wanted)
    size = -1
    while size != len(live):
        size = len(live)
        visit(loop)
    for statement in walk([loop]):
        for body in bodies(statement):
            body[:] = [each for each in body if each in kept]
        if isinstance(statement, Branch):
            statement.merges = [merge for merge in statement.merges if merge.result in live]
        elif isinstance(statement, Loop):
            statement.carried = [each for each in statement.carried if each.variable in live]
            statement.exits = {result: value for result, value in statement.exits.items() if result in live}
