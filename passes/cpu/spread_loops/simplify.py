"""Simplifies a loop's expressions with the ranges and facts that hold at each point. This is what removes checks."""

from dataclasses import replace

from ...analysis.polynomial import Size, lone_atom
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.scalar_ops import checked_operation, compare, predicate
from .ranges import Assumptions, Proof, Range, Scope, Unproved

# The condition of a check that `args[0]`, an `addi`, `subi` or `muli`, does not overflow.
FITS = "fits"

# Each predicate on `a, b` as `larger >= smaller + gap`: whether `a` is the larger, and the gap.
_ORDERS = {"sge": (True, 0), "sgt": (True, 1), "sle": (False, 0), "slt": (False, 1)}
_UNSIGNED_ALWAYS = ("math.absf", "math.exp", "math.exp2", "math.cosh", "arith.uitofp")
_SIGN_PRESERVING_OPS = ("arith.addf", "arith.mulf", "arith.divf", "math.sqrt", "arith.extf", "arith.truncf")
_MAX_SIGN_DEPTH = 12


def truth(value: bool) -> Expr:
    return ex.const("i1", value)


def _negated(expr: Expr) -> Expr | None:
    return expr.args[0] if expr.name == "arith.xori" and expr.args[1] is truth(True) else None


def negation(expr: Expr) -> Expr:
    if expr.name == "const":
        return truth(not expr.payload)
    return _negated(expr) or ex.op("arith.xori", expr, truth(True))


def _logic(name: str, a: Expr, b: Expr) -> Expr:
    a, b = (b, a) if a.name == "const" else (a, b)
    if b.name != "const":
        return ex.op(name, a, b)
    if name == "arith.xori":
        return negation(a) if b.payload else a
    return a if bool(b.payload) == (name == "arith.andi") else b


def choice(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.name == "const" or a is b:
        return a if a is b or condition.payload else b
    if a.type == "i1" and "const" in (a.name, b.name):
        test, fixed, other = (condition, a, b) if a.name == "const" else (negation(condition), b, a)
        return _logic("arith.ori", test, other) if fixed.payload else _logic("arith.andi", negation(test), other)
    return ex.op("arith.select", condition, a, b)


def is_tag(expr: Expr) -> bool:
    """Whether it is a constant or a tree of selects over constants, as the front end uses to record a path taken."""
    return expr.name == "const" or (expr.name == "arith.select" and all(map(is_tag, expr.args[1:])))


def _tag_equals(tag: Expr, value: int) -> Expr | None:
    """`tag == value` as a boolean expression, or None if `tag` is not a tag."""
    if tag.name == "const":
        return truth(tag.payload == value)
    if tag.name != "arith.select":
        return None
    a, b = (_tag_equals(case, value) for case in tag.args[1:])
    return None if a is None or b is None else choice(tag.args[0], a, b)


def _order(condition: Expr, holds: bool) -> tuple[Size, Size, int] | None:
    if predicate(condition) not in _ORDERS or condition.args[0].type != "i64":
        return None
    is_first, gap = _ORDERS[predicate(condition)]
    a, b = map(ex.as_size, condition.args if is_first == holds else condition.args[::-1])
    return a, b, gap if holds else 1 - gap


def parts(condition: Expr, holds: bool = True) -> list[tuple[Expr, bool]]:
    """Splits a condition whose value is `holds` into the simpler conditions that it implies, with their values."""
    if (inner := _negated(condition)) is not None:
        return parts(inner, not holds)
    if condition.name == ("arith.andi" if holds else "arith.ori"):
        return [part for arg in condition.args for part in parts(arg, holds)]
    return [(condition, holds)]


def given(scope: Scope, condition: Expr, holds: bool) -> Scope:
    """`scope`, extended with what follows from `condition` having the value `holds`."""
    facts = list(scope.facts)
    for part, is_true in parts(condition, holds):
        if order := _order(part, is_true):
            facts.append(order)
        elif predicate(part) == "ult" and is_true and part.args[0].type == "i64":
            index, length = map(ex.as_size, part.args)
            # Under an unsigned test, a length that is negative would let any index through.
            is_length = length > 0 if isinstance(length, int) else not ex.dims_of(length)
            if (atom := lone_atom(index)) is not None and atom not in scope.ranges and is_length:
                scope = scope.with_range(atom, Range(0, length - 1, (length,), False, length))
    return replace(scope, facts=tuple(facts))


class Algebra:
    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        # Variables that are known never to have a sign bit, unless they are NaN.
        self.unsigned: set[Expr] = set()
        # Pairs of an expression that replaced a remainder, and its divisor, which is positive.
        self._remainders: set[tuple[Expr, Expr]] = set()

    def simplified(self, expr: Expr, scope: Scope) -> Expr:
        """Simplifies an op whose operands are already simplified. Overflow tests keep their form for `condition`."""
        name, args = expr.name, expr.args
        if name == "arith.select":
            return choice(self._folded(args[0], scope, _wraps_an_index(expr)), *args[1:])
        if name in ("arith.andi", "arith.ori", "arith.xori") and expr.type == "i1":
            return self._is_negative_remainder(expr) or _logic(name, *args)
        if name == "arith.remsi" and expr.type == "i64":
            return self._small_remainder(args[0], args[1], scope) or expr
        if predicate(expr) in ("eq", "ne") and args[0].type == "i64":
            tag, value = args[0], args[1]
            if tag.name == "arith.subi" and value is ex.const("i64", 0):
                tag, value = tag.args
            if value.name == "const" and (equal := _tag_equals(tag, value.payload)) is not None:
                return equal if predicate(expr) == "eq" else negation(equal)
        if name == "arith.cmpf" and args[1].name == "const" and args[1].payload == 0:
            test = predicate(expr)
            if test == "olt" and self.is_unsigned(args[0]):
                return truth(False)
            if test in ("oeq", "ole", "une") and self._is_positive(args[0]):
                return truth(test == "une")
        return expr

    def _small_remainder(self, x: Expr, divisor: Expr, scope: Scope) -> Expr | None:
        """Replaces a remainder such as `(i + 1) % n` by a compare and a subtraction, where the range allows it."""
        divisor = unguarded(divisor)
        value, length = ex.as_size(x), ex.as_size(divisor)

        def prove(proof: Proof) -> None:
            low, high = proof.ends(value, scope)
            if not (isinstance(low, int) and isinstance(high - length, int)):
                raise Unproved
            for claim in (length - 1, value + length - 1, 2 * length - 1 - value):
                proof.require(claim, scope)

        if divisor.dims or not x.dims or (proof := Proof.attempt(prove)) is None or not proof.is_tight:
            return None
        self.assumptions.adopt(proof)
        result = choice(self._folded(compare("sge", x, divisor), scope), ex.op("arith.subi", x, divisor), x)
        self._remainders.add((result, divisor))
        return result

    def _is_negative_remainder(self, test: Expr) -> Expr | None:
        """Simplifies Python's `%` fixup test (the remainder is not 0, and differs in sign from the divisor)."""
        for remainder, divisor in self._remainders:
            differs = compare("slt", ex.op("arith.xori", remainder, divisor), 0)
            if test is ex.op("arith.andi", differs, compare("ne", remainder, 0)):
                return compare("slt", remainder, 0)
        return None

    def is_unsigned(self, x: Expr, depth: int = _MAX_SIGN_DEPTH) -> bool:
        if x.name == "const":
            return x is ex.const(x.type, abs(x.payload))
        if x in self.unsigned or x.name in _UNSIGNED_ALWAYS or (x.name == "arith.mulf" and x.args[0] is x.args[1]):
            return True
        operands = x.args[1:] if x.name == "arith.select" else x.args if x.name in _SIGN_PRESERVING_OPS else ()
        return bool(depth and operands) and all(self.is_unsigned(each, depth - 1) for each in operands)

    def _is_positive(self, x: Expr) -> bool:
        if x.name == "const":
            return bool(x.payload > 0)
        return x.name in ("arith.addf", "math.sqrt") and self.is_unsigned(x) and any(map(self._is_positive, x.args))

    def _folded(self, condition: Expr, scope: Scope, expect_false: bool = False) -> Expr:
        """Folds an integer comparison to a constant if the loop bounds decide it."""
        for holds in (False, True):
            order = _order(condition, holds)
            if order and self._prove([order], scope, may_test=expect_false and not holds, must_be_likely=True):
                return truth(holds)
        return condition

    def branch(self, condition: Expr, scope: Scope) -> Expr:
        return self._folded(condition, scope) if condition.dims else condition

    def _prove(self, orders: list[tuple[Size, Size, int]], scope: Scope, may_test: bool, must_be_likely: bool) -> bool:
        def prove(proof: Proof) -> None:
            for larger, smaller, gap in orders:
                claim = larger - smaller - gap
                for a, b, known in scope.facts:
                    if isinstance(slack := claim - (a - b - known), int) and slack >= 0:
                        proof.never_wraps(a, scope)
                        proof.never_wraps(b, scope)
                        break
                else:
                    proof.require(claim, scope)
                proof.never_wraps(larger, scope)
                proof.never_wraps(smaller, scope)

        proof = Proof.attempt(prove)
        if proof is None:
            return False
        is_testable = may_test and proof.is_tight and (proof.is_likely or not must_be_likely)
        if is_proved := is_testable or not proof.required:
            self.assumptions.adopt(proof)
        return is_proved

    def condition(self, condition: Expr, scope: Scope) -> list[Expr]:
        """The parts of a check that cannot be proved or hoisted, and so must be tested in each iteration."""
        if (overflows := _negated(condition)) is not None and (operation := checked_operation(overflows)) is not None:
            x, y = map(ex.as_size, operation.args)
            exact = {"arith.addi": x + y, "arith.subi": x - y, "arith.muli": x * y}[operation.name]
            proof = Proof.attempt(lambda proof: [proof.ends(each, scope) for each in (x, y, exact)])
            if proof is None:
                return [ex.op(FITS, operation, type_="i1")]
            self.assumptions.adopt(proof)
            return []
        left = []
        for part, holds in parts(condition):
            test = part if holds else negation(part)
            if not part.dims and not scope.is_conditional:
                self.assumptions.conditions.append(test)
            elif test is not truth(True) and not self._is_ensured(part, holds, scope):
                left.append(test)
        return left

    def _is_ensured(self, part: Expr, holds: bool, scope: Scope) -> bool:
        if predicate(part) == "ult" and holds and part.args[0].type == "i64":
            index, length = map(ex.as_size, part.args)
            least: Size = 0
            if (wrapped := part.args[0]).name == "arith.select" and _wraps_an_index(wrapped):
                shifted, plain = map(ex.as_size, wrapped.args[1:])
                index, least = (plain, -length) if shifted - plain == length else (index, least)
            orders = [(index, least, 0), (length, index, 1), (length, 0, 0)]
        elif predicate(part) == ("ne" if holds else "eq") and part.args[0].type == "i64":
            return self._prove([(ex.as_size(part.args[0]), ex.as_size(part.args[1]), 1)], scope, True, True)
        elif order := _order(part, holds):
            orders = [order]
        else:
            return False
        return self._prove(orders, scope, may_test=True, must_be_likely=scope.is_conditional)


def unguarded(divisor: Expr) -> Expr:
    """Strips the select that replaces a divisor of 0 or -1 by 1 to keep the division from trapping."""
    if divisor.name != "arith.select" or divisor.args[1] is not ex.const(divisor.type, 1):
        return divisor
    traps = ex.op("arith.ori", *(compare("eq", divisor.args[2], each) for each in (0, -1)))
    return divisor.args[2] if divisor.args[0] is traps else divisor


def _wraps_an_index(select: Expr) -> bool:
    """Whether it is `i + n if i < 0 else i`."""
    test, _, index = select.args
    return predicate(test) == "slt" and test.args == (index, ex.const("i64", 0))
