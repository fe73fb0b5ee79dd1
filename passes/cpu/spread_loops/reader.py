"""Reads an `scf.for` and its body into the statements of `tree.py`."""

import functools
import math
from dataclasses import replace

from mlir import ir

from ....dialects.attributes import UNINTERRUPTED
from ... import walk
from ...analysis.aliasing import Aliases, effects_of, is_buffer
from ...analysis.exits import always_fails, nested_continuing_ops
from ...analysis.polynomial import Size, product
from ...emit import INT_PREDICATES
from ...nests import cost
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.memories import CAST, flat_type
from ...nests.nest import position
from ...nests.reader import GENERIC, read_nest
from ...nests.scalar_ops import compare, payload_of, predicate
from . import tree
from .costs import is_expensive
from .ranges import Assumptions, Proof, Range, Scope, Unproved, all_of
from .simplify import Algebra, choice, given, is_tag, negation, parts
from .tree import FETCH, Statement, Unsuitable

# Lower numbers are reserved for the loop indices of a linalg op.
_FIRST_VARIABLE = 64
_MAX_EXPRESSION_DEPTH = 120
TABLES = ("memref.get_global", "memref.cast")


class Reader:
    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.fetched: dict[tuple[ir.Value, Size], Expr] = {}
        self.assumptions = Assumptions()
        self.algebra = Algebra(self.assumptions)
        self.values: dict[ir.Value, Expr] = {}
        # The blocks that may end the call, and that only the original loop has.
        self.exits: list[ir.Block] = []
        # The buffer and index of each flag by which the host asks for a side exit.
        self.flags: dict[tuple[ir.Value, int], None] = {}
        self._loads: dict[Expr, tuple[ir.Value, Size]] = {}
        self._array_ops: list[tree.ArrayOp] = []
        self._number = _FIRST_VARIABLE
        self._scope = Scope()
        self._statements: list[Statement] = []
        # The mask of the variables that the enclosing `For` loops carry.
        self._carried = 0
        self._has_checks = False

    def read(self, op: ir.Operation) -> tree.For:
        """Raises `Unsuitable`."""
        self._root = op
        self._for(op)
        (loop,) = self._statements
        assert isinstance(loop, tree.For)
        wanted = [self.values[result] for result in op.results if walk.is_used(result)]
        # The original loop may take over at any iteration, and then needs the carried values that its exits use.
        handed = (each for block in self.exits for each in _scalars_in(*walk.ops_in(block)))
        needed = tree.sources(loop, tree.mask_of(self.values[each] for each in handed if each in self.values))
        wanted += [
            each.variable for each in loop.carried if each.variable.dims & needed and each.next is not each.variable
        ]
        tree.prune(loop, wanted)
        return loop

    def _variable(self, type_: str) -> Expr:
        self._number += 1
        return ex.op("dim", type_=type_, predicate=self._number - 1)

    def _variable_for(self, value: ir.Value) -> Expr:
        return self._variable(_scalar_type(value))

    def _get(self, value: ir.Value) -> Expr:
        _scalar_type(value)
        return self.values.get(value) or ex.outer(value)

    def _block(self, block: ir.Block, scope: Scope) -> tuple[list[Statement], list[Expr]]:
        outside, self._scope, self._statements = (self._scope, self._statements), scope, []
        *ops, terminator = walk.ops_in(block)
        for op in ops:
            self._op(op)
        statements, (self._scope, self._statements) = self._statements, outside
        return statements, [self._get(value) for value in terminator.operands]

    def _op(self, op: ir.Operation) -> None:
        name = op.name
        if name.startswith(("arith.", "math.")) and len(op.results) == 1:
            self._arithmetic(op)
        elif name in ("memref.load", "memref.store"):
            self._access(op)
        elif name == "scf.if":
            self._if(op)
        elif name in walk.LOOPS and UNINTERRUPTED not in op.attributes:
            (self._for if name == "scf.for" else self._while)(op)
        elif name == "scf.forall":
            self._tiles(op)
        elif name == "memref.alloc" and len(op.operands) == 1:
            self._allocation(op)
        elif name in (GENERIC, "linalg.fill"):
            self._array_op(op)
        elif name not in (CAST, *TABLES):
            raise Unsuitable

    def _arithmetic(self, op: ir.Operation) -> None:
        name, type_, args = op.name, _scalar_type(op.result), [self._get(value) for value in op.operands]
        if name == "arith.constant":
            result = ex.outer(op.result)
        elif name == "arith.index_cast":
            result = args[0]
            if type_ != result.type:
                result = ex.op("arith.extsi" if type_ == "i64" else "arith.trunci", result, type_=type_)
        else:
            result = self.algebra.simplified(ex.op(name, *args, type_=type_, predicate=payload_of(op)), self._scope)
            if result.depth > _MAX_EXPRESSION_DEPTH:
                raise Unsuitable
            if result.args and result not in args:
                self._statements.append(tree.Compute(result))
        self.values[op.result] = result

    def _access(self, op: ir.Operation) -> None:
        is_store = op.name == "memref.store"
        buffer, *indices = list(op.operands)[is_store:]
        if buffer.type != flat_type(buffer.type.element_type) or getattr(walk.producer(buffer), "name", "") == CAST:
            raise Unsuitable
        place = buffer, ex.as_size(self._get(indices[0])), self._scope
        if is_store:
            self._statements.append(tree.Store(*place, self._get(op.operands[0])))
        elif (fetched := self._fetched(op, place[1])) is not None:
            self.values[op.result] = fetched
        else:
            self.values[op.result] = self._variable_for(op.result)
            self._statements.append(tree.Load(*place, self.values[op.result]))
        if not is_store:
            self._loads[self.values[op.result]] = place[:2]

    def _fetched(self, load: ir.Operation, index: Size) -> Expr | None:
        """Hoists an invariant integer load that every iteration executes, so that the loop's guards can use it."""
        buffer, type_ = load.operands[0], _scalar_type(load.result)
        if (buffer, index) not in self.fetched:
            is_sure = load.block == walk.body_of(self._root) and not self._has_checks
            if not is_sure or ex.dims_of(index) or type_[0] == "f" or self._may_change(buffer):
                return None
            has_iterations = compare("slt", *map(self._get, list(self._root.operands)[:2]))
            is_reached = all_of([has_iterations, self.assumptions.test()])
            self.fetched[buffer, index] = ex.op(FETCH, is_reached, ex.index(index), type_=type_, predicate=buffer)
        return self.fetched[buffer, index]

    def _may_change(self, buffer: ir.Value) -> bool:
        is_inner = (op := walk.producer(buffer)) is not None and self._root in walk.ancestors(op)
        return is_inner or any(self.aliases.may_alias(buffer, each) for each in self._written)

    @functools.cached_property
    def _written(self) -> set[ir.Value]:
        ops = (op for op in nested_continuing_ops(self._root) if not op.name.startswith("scf."))
        return {buffer for op in ops for buffer in effects_of(op).writes}

    def _if(self, op: ir.Operation) -> None:
        condition, blocks = self._get(op.operands[0]), walk.blocks_of(op)
        for arm, block in enumerate(blocks):
            if always_fails(block):
                self._check(condition if arm else negation(condition), block)
                self._inline(op, 1 - arm)
                return
        condition, first = self.algebra.branch(condition, self._scope), self._number
        if condition.name == "const":
            self._inline(op, not condition.payload)
            return
        scope = replace(self._scope, is_conditional=True)
        arms = [self._block(block, given(scope, condition, not number)) for number, block in enumerate(blocks)]
        branch = tree.Branch(condition, [*(statements for statements, _ in arms), []][:2], [])
        self._statements.append(branch)
        if not op.results:
            self._join_equal_stores(branch)
        for result, *values in zip(op.results, *(values for _, values in arms), strict=True):
            if any(value.dims & self._carried for value in values) or all(map(is_tag, values)):
                lifted = (self._lifted(value, branch, arm, -1 << first) for arm, value in enumerate(values))
                self.values[result] = choice(condition, *lifted)
                self._statements.append(tree.Compute(self.values[result]))
            else:
                self.values[result] = self._variable_for(result)
                branch.merges.append(tree.Merge(self.values[result], values))
                if all(map(self.algebra.is_unsigned, values)):
                    self.algebra.unsigned.add(self.values[result])

    def _check(self, passes: Expr, failing: ir.Block) -> None:
        if _is_interrupt(failing):
            self.flags[self._flag(passes)] = None
            self.exits.append(failing)
            return
        checks = self.algebra.condition(passes, self._scope)
        for left in checks:
            self._statements.append(tree.Check(left))
            self._has_checks = True
            self._scope = given(self._scope, left, True)
        if checks:
            self.exits.append(failing)

    def _flag(self, passes: Expr) -> tuple[ir.Value, int]:
        """The element that `passes` tests for zero. The fast version looks at it only after a poll."""
        match parts(passes):
            case [(test, holds)] if predicate(test) == ("eq" if holds else "ne") and test.args[0] in self._loads:
                buffer, index = self._loads[test.args[0]]
                if test.args[1] is ex.const("i64", 0) and isinstance(index, int) and not self._may_change(buffer):
                    return buffer, index
        raise Unsuitable

    def _inline(self, branch: ir.Operation, arm: int) -> None:
        for block in branch.regions[arm].blocks:
            statements, values = self._block(block, self._scope)
            self._statements += statements
            self.values.update(zip(branch.results, values, strict=True))

    def _join_equal_stores(self, branch: tree.Branch) -> None:
        """The front end repeats a store for each type that a variable may have, such as float and np.float64."""
        match [[each for each in arm if not isinstance(each, tree.Compute)] for arm in branch.arms]:
            case [[tree.Store() as a], [tree.Store() as b]] if (a.buffer, a.index) == (b.buffer, b.index):
                if a.value is b.value:
                    self._statements += [each for each in branch.arms[0] if each is not a]
                    self._statements.append(replace(a, scope=self._scope))
                    branch.arms = [[], []]

    def _lifted(self, value: Expr, branch: tree.Branch, arm: int, inside: int) -> Expr:
        """Rewrites an arm's value for use after the branch, so that a carried value's update is one expression."""
        done: dict[Expr, Expr] = {}

        def lift(node: Expr) -> Expr:
            if (not node.args and not node.dims & inside) or node.name == FETCH:
                return node
            is_opened = is_tag(node) or (node.dims & self._carried and not is_expensive(node))
            if node not in done and node.args and is_opened:
                done[node] = ex.op(node.name, *map(lift, node.args), type_=node.type, predicate=node.payload)
            elif node not in done:
                done[node] = self._variable(node.type)
                branch.merges.append(tree.Merge(done[node], [None, node] if arm else [node, None]))
                if self.algebra.is_unsigned(node):
                    self.algebra.unsigned.add(done[node])
            return done[node]

        return lift(value)

    def _counted(self, start: Expr, stop: Expr, step: Expr) -> tuple[Expr, Scope]:
        low, end, index = ex.as_size(start), ex.as_size(stop), self._variable("i64")
        high, stride = end - 1, ex.as_size(step)
        if is_exact := isinstance(span := high - low, int) and isinstance(stride, int) and stride > 0:
            high = low + span // stride * stride
        return index, self._scope.with_range(index, Range(low, high, (low, end), is_exact or stride == 1))

    def _for(self, op: ir.Operation) -> None:
        if "unsignedCmp" in op.attributes or _scalar_type(op.operands[0]) != "i64":
            raise Unsuitable
        (start, stop, step, *starts), block, first = map(self._get, op.operands), walk.body_of(op), self._number
        index, scope = self._counted(start, stop, step)
        self.values[block.arguments[0]], outer_carried = index, self._carried
        variables = {}
        for argument, value, result, following in zip(
            list(block.arguments)[1:], starts, op.results, walk.terminator_of(block).operands, strict=True
        ):
            if (change := _constant_increment(argument, following)) is not None and ex.as_size(step) == 1:
                self.values[argument] = _advanced(value, change, start, index)
                self.values[result] = _advanced(value, change, start, ex.op("arith.maxsi", start, stop))
            elif _is_invariant(following, op):
                later = self._get(following)
                self.values[argument] = choice(compare("eq", index, start), value, later)
                self.values[result] = choice(
                    self.algebra.branch(compare("slt", start, stop), self._scope), later, value
                )
            else:
                self.values[argument] = variables[result] = self._variable_for(argument)
                self._carried |= variables[result].dims
        body, nexts = self._block(block, scope)
        loop = tree.For([], body, {}, (1 << self._number) - (1 << first), index, start, stop, step, scope)
        self._carried = outer_carried
        for result, value, following in zip(op.results, starts, nexts, strict=True):
            if result in variables:
                following = _merge_first_iteration(following, variables[result], value, compare("eq", index, start))
                loop.carried.append(carried := tree.Carried(variables[result], value, following))
                self.values[result] = self._after(loop, carried)
        self._statements.append(loop)

    def _after(self, loop: tree.For, carried: tree.Carried) -> Expr:
        if carried.next is carried.variable:
            return carried.start
        if not carried.next.dims & loop.variables:
            has_run = self.algebra.branch(compare("slt", loop.start, loop.stop), self._scope)
            return choice(has_run, carried.next, carried.start)
        result, unsigned = self._variable(carried.variable.type), self.algebra.unsigned
        loop.exits[result] = carried.variable
        unsigned.add(carried.variable)
        if result.is_float and self.algebra.is_unsigned(carried.start) and self.algebra.is_unsigned(carried.next):
            unsigned.add(result)
        unsigned.remove(carried.variable)
        return result

    def _tiles(self, op: ir.Operation) -> None:
        """Reads an `scf.forall` as a sequential loop: the thread that runs an iteration also runs all its tiles."""
        start, step, first = ex.const("i64", 0), ex.const("i64", 1), self._number
        stop = self._get(op.operands[0]) if op.operands else ex.const("i64", op.attributes["staticUpperBound"][0])
        index, scope = self._counted(start, stop, step)
        self.values[walk.body_of(op).arguments[0]] = index
        body, _ = self._block(walk.body_of(op), scope)
        variables = (1 << self._number) - (1 << first)
        self._statements.append(tree.For([], body, {}, variables, index, start, stop, step, scope, is_tiles=True))

    def _while(self, op: ir.Operation) -> None:
        (before, after), starts, first = walk.blocks_of(op), [self._get(value) for value in op.operands], self._number
        if len(after.operations) != 1:
            raise Unsuitable
        variables = [self._variable_for(argument) for argument in before.arguments]
        self.values.update(zip(before.arguments, variables, strict=True))
        scope = self._scope
        for variable, start, stop in zip(variables, starts, _counter_limits(op), strict=True):
            if stop is not None:
                low, end = ex.as_size(start), ex.as_size(self._get(stop))
                scope = scope.with_range(variable, Range(low, ex.greatest(low, end - 1), (low, end, end - 1), False))
        body, (condition, *handed) = self._block(before, scope)
        self.values.update(zip(after.arguments, handed, strict=True))
        carried = list(map(tree.Carried, variables, starts, map(self._get, walk.terminator_of(after).operands)))
        loop = tree.While(carried, body, {}, (1 << self._number) - (1 << first), condition)
        for result, value in zip(op.results, handed, strict=True):
            self.values[result] = self._variable_for(result) if value.dims & loop.variables else value
            if self.values[result] is not value:
                loop.exits[self.values[result]] = value
        self._statements.append(loop)

    def _allocation(self, op: ir.Operation) -> None:
        proof = Proof()
        try:
            longest = proof.bound(ex.as_size(self._get(op.operands[0])), True, self._scope)
            proof.never_wraps(longest, self._scope)
        except Unproved:
            raise Unsuitable from None
        self.assumptions.adopt(proof)
        self._statements.append(tree.Allocation(op.result, longest))

    def _array_op(self, op: ir.Operation) -> None:
        statement = tree.ArrayOp(op, {value: self._get(value) for value in _scalars_in(op)})
        self._array_ops.append(statement)
        self._statements.append(statement)
        if op.name != GENERIC:
            return
        nest, scope = read_nest(op), self._scope

        def inside(node: Expr) -> Expr | None:
            if node.name == "load":
                return self._variable(node.type)
            return self.values.get(node.payload) if node.name == "outer" else indices.get(node)

        indices: dict[Expr, Expr] = {}
        rewrite = ex.Rewriter(inside)
        extents = [rewrite.size(extent) for extent in nest.extents]
        for number, extent in enumerate(extents):
            index = indices[ex.index(ex.dim(number))] = self._variable("i64")
            scope = scope.with_range(index, Range(0, extent - 1, (extent,)))
        first_loaded = self._number
        loads, places = (
            [(each.payload.root.value, rewrite.size(position(each)), scope) for each in group]
            for group in (nest.loads, nest.places)
        )
        stores = [tree.Store(*at, index) for at in places]
        statement.accesses = [*(tree.Access(*load) for load in loads), *stores]
        first = next(each for each in self._array_ops if each.op in nest.ops)
        first.overwrites, first.loaded = stores, (1 << self._number) - (1 << first_loaded)
        first.extents = {indices[ex.index(ex.dim(number))]: extents[number] for number in nest.parallel}
        statement.work = product(extents) * math.ceil(cost.work_per_point(nest))


def _scalar_type(value: ir.Value) -> str:
    if not isinstance(value.type, ir.IntegerType | ir.IndexType | ir.F16Type | ir.F32Type | ir.F64Type):
        raise Unsuitable
    return ex.type_name(value.type)


def _scalars_in(*ops: ir.Operation) -> list[ir.Value]:
    """The scalars from outside that the ops use, themselves or through a view."""
    found, pending = [], walk.captured_values(*ops)
    while pending:
        if not is_buffer(value := pending.pop()):
            found.append(value)
        elif (view := walk.producer(value)) is not None and view.name == CAST:
            pending += view.operands
    return found


def _is_interrupt(block: ir.Block) -> bool:
    calls = (op for op in walk.ops_in(block) if op.name == "func.call")
    return any(call.attributes["callee"].value.startswith("interrupt.") for call in calls)


def _constant_increment(counter: ir.Value, following: ir.Value) -> int | None:
    if _scalar_type(counter) != "i64":
        return None
    change = ex.size_of(following) - ex.size_of(counter)
    return change if isinstance(change, int) else None


def _merge_first_iteration(following: Expr, variable: Expr, start: Expr, is_first: Expr) -> Expr:
    """After `s = 0`, the front end adds to an int at first and to a float later. This merges the two additions."""
    if following.name == "arith.select" and following.args[0] is is_first:
        first, later = following.args[1:]
        if later.name in ("arith.addf", "arith.addi") and later.args.count(variable) == 1:
            addend = later.args[later.args[0] is variable]
            is_zero = start is ex.const("i64", 0)
            if (first.name == later.name and set(first.args) == {addend, start}) or (is_zero and first is addend):
                return later
    return following


def _advanced(value: Expr, change: int, start: Expr, index: Expr) -> Expr:
    distance = ex.op("arith.muli", ex.op("arith.subi", index, start), ex.const("i64", change))
    return ex.op("arith.addi", value, distance) if change else value


def _counter_limits(loop: ir.Operation) -> list[ir.Value | None]:
    """For each carried value of an `scf.while`, the `stop` of the `range` that it counts through, or None.

    A `for` with a `break` becomes such a loop.
    """
    before, after = walk.blocks_of(loop)
    condition, *handed = walk.terminator_of(before).operands
    tests, pending = [], [condition]
    while pending:
        if (op := walk.producer(pending.pop())) is not None and op.name == "arith.andi":
            pending += op.operands
        elif (
            op is not None
            and op.name == "arith.cmpi"
            and op.attributes["predicate"].value == INT_PREDICATES.index("slt")
        ):
            tests.append(op.operands)
    arrivals = dict(zip(after.arguments, handed, strict=True))
    limits = []
    for counter, value in zip(before.arguments, walk.terminator_of(after).operands, strict=True):
        following = arrivals.get(value, value)
        stops = [b for a, b in tests if a == following and _is_invariant(b, loop)]
        limits.append(stops[0] if stops and _constant_increment(counter, following) == 1 else None)
    return limits


def _is_invariant(value: ir.Value, loop: ir.Operation) -> bool:
    return walk.block_of(value) != walk.body_of(loop) or walk.is_constant(value)
