"""Classifies loop-carried values as reductions, which may be reordered, or recurrences, which may not."""

from dataclasses import dataclass, field

from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import identity
from ...nests.scalar_ops import compare, predicate
from . import tree
from .simplify import FITS, Algebra

# While each partial sum is below this, no sum of them in any order overflows.
PARTIAL_SUM_LIMIT = 1 << 52

_EXACT = {f"arith.{name}i" for name in ("add", "mul", "and", "or", "xor", "maxs", "mins", "maxu", "minu")}
_EXTREMES = {
    **{"ogt": "ogt", "olt": "olt"},
    **{sign + test: f"arith.{kind}{sign}i" for sign in "su" for kind, test in (("max", "gt"), ("max", "ge"))},
    **{sign + test: f"arith.{kind}{sign}i" for sign in "su" for kind, test in (("min", "lt"), ("min", "le"))},
}
_MIRRORED = str.maketrans("gl", "lg")


@dataclass(eq=False)
class Reduction:
    """`kind` is an integer op or, for a float minimum or maximum, the predicate that selects a new value.

    `checks` are its overflow checks. If it `may_tie`, the order decides whether the result is 0.0 or -0.0.
    """

    kind: str = ""
    checks: list[tree.Check] = field(default_factory=list)
    may_tie: bool = False

    def neutral(self, start: Expr) -> Expr:
        """What a partial result starts from."""
        return identity(self.kind, start.type) if self.kind in ("arith.addi", "arith.muli", "arith.xori") else start

    def combined(self, a: Expr, b: Expr) -> tuple[Expr, Expr | None]:
        """Combines two partial results. Also returns the condition, if any, under which that is correct."""
        if a.is_float:
            bits = [ex.op("arith.bitcast", each, type_=f"i{ex.bit_width(a.type)}") for each in (a, b)]
            is_clear = ex.op("arith.ori", compare("une", a, b), compare("eq", *bits))
            return ex.op("arith.select", compare(self.kind, b, a), b, a), is_clear if self.may_tie else None
        total = ex.op(self.kind, a, b)
        return total, ex.op("arith.andi", is_small(a), is_small(total)) if self.checks else None


def is_small(total: Expr) -> Expr:
    return compare("ult", ex.op("arith.addi", total, ex.const("i64", PARTIAL_SUM_LIMIT)), 2 * PARTIAL_SUM_LIMIT)


def classify(loop: tree.For, algebra: Algebra) -> dict[tree.Carried, Reduction | None]:
    """Maps each carried value to its reduction, or to None if it is a recurrence."""
    statements = list(tree.walk(loop.body))
    return {each: _ReductionMatcher(loop, each, statements, algebra).match() for each in loop.carried}


class _ReductionMatcher:
    """Follows one carried value through an iteration. `members` is the mask of the variables that depend on it."""

    def __init__(
        self, loop: tree.For, carried: tree.Carried, statements: list[tree.Statement], algebra: Algebra
    ) -> None:
        self.loop, self.carried, self.statements, self.algebra = loop, carried, statements, algebra
        self.flows = [flow for each in statements for flow in tree.flows(each)]
        self.members = tree.reached(carried.variable.dims, [(value.dims, to.dims) for to, value in self.flows])
        self.found = Reduction()
        self._known: dict[Expr, bool] = {}

    def match(self) -> Reduction | None:
        if any(each is not self.carried and each.next.dims & self.members for each in self.loop.carried):
            return None
        for statement in self.statements:
            if tree.mask_of(tree.controls(statement)) & self.members:
                if not isinstance(statement, tree.Check) or statement.condition.name != FITS:
                    return None
                self.found.checks.append(statement)
        values = [self.carried.next, *(value for to, value in self.flows if to.dims & self.members)]
        values += [check.condition.args[0] for check in self.found.checks]
        is_reduction = all(map(self._accumulates, values)) and self.found.kind
        return self.found if is_reduction and (self.found.kind == "arith.addi" or not self.found.checks) else None

    def _accumulates(self, value: Expr) -> bool:
        if value not in self._known:
            self._known[value] = bool(value.dims & self.members) and (value.name == "dim" or self._is_step(value))
        return self._known[value]

    def _is_step(self, value: Expr) -> bool:
        name, args = value.name, value.args
        inner = [arg for arg in args if arg.dims & self.members]
        if name == "arith.select" and not args[0].dims & self.members:
            return self._accumulates(args[1]) and self._accumulates(args[2])
        if name == "arith.select":
            return self._is_extreme(*args)
        if name == "arith.subi" and inner == [args[0]]:
            name = "arith.addi"
        return name in _EXACT and len(inner) == 1 and self._accumulates(inner[0]) and self._is_of_kind(name)

    def _is_extreme(self, test: Expr, taken: Expr, kept: Expr) -> bool:
        """Matches a minimum or maximum written as `taken if taken > kept else kept`, or similar."""
        name = predicate(test) if test.args == (taken, kept) else predicate(test).translate(_MIRRORED)
        if set(test.args) != {taken, kept} or name not in _EXTREMES or (taken.is_float and name[0] != "o"):
            return False
        if taken.dims & self.members and not taken.is_float:
            taken, kept = kept, taken
        self.found.may_tie |= taken.is_float and not self.algebra.is_unsigned(taken)
        return not taken.dims & self.members and self._accumulates(kept) and self._is_of_kind(_EXTREMES[name])

    def _is_of_kind(self, kind: str) -> bool:
        self.found.kind = self.found.kind or kind
        return self.found.kind == kind
