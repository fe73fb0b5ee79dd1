"""Statements: definitions, writes and control flow."""

from . import views
from .draft import block
from .expressions import COMPARISONS, Expressions, replaced

_MAX_TRIES, _MAX_ITERATIONS, _DEEPEST = 5, 40, 2

_UPDATES = ("+=", "+=", "+=", "-=", "-=", "*=", "*=", "//=", "^=", "|=")
_OF_ANOTHER_SHAPE = (
    *("{0}[{1}]", "{0}[{1}]", "np.nonzero({1})[0]", "{0}.ravel()", "{0}.reshape(-1)", "{0}.T.reshape(-1, 1)"),
    *("{0}.sum(axis=-1, keepdims=True)", "{0}.max(axis=0, keepdims=True)", "np.diff({0})", "np.diagonal({0})"),
    *("np.repeat({0}, 2, 0)", "np.tile({0}, 2)", "np.stack([{0}, {0} + 1], -1)", "{0}[..., None]", "{0}[{2}:]"),
    *("{0}[:{2}]", "{0}[..., {2}::-2]", "np.lib.stride_tricks.sliding_window_view({0}, 2, -1)", "{0}[0, ...]"),
    *("np.ascontiguousarray({0})", "np.asfortranarray({0})"),
)


class Statements:
    """Each production gives source, or None if it does not apply here."""

    def __init__(self, draft, result_count):
        self.draft, self.expressions, self.result_count = draft, Expressions(draft), result_count
        self.nesting = self.loops = 0
        self.definitions = {self.define: 26, self.define_view: 6, self.define_reshaped: 5, self.define_scalar: 5}
        self.changes = {self.write: 15, self.update: 14, self.write_out: 4, self.write_indexed: 5, self.write_masked: 3}
        self.changes |= {self.rebind: 4, self.swap: 1, self.update_scalar: 2}
        self.blocks = {self.for_loop: 10, self.while_loop: 3, self.branch: 5}

    def some(self, count):
        """Write up to `count` more statements, and return them."""
        draft, start = self.draft, len(self.draft.history)
        weights = self.definitions | self.changes
        if self.nesting:
            weights |= {self.define: 8, self.rebind: 12, self.swap: 6, self.update_scalar: 14}
        if self.nesting < _DEEPEST:
            weights |= self.blocks
        for _ in range(count):
            production = draft.weighted(weights)
            for _ in range(_MAX_TRIES):
                if (source := production()) is None:
                    production = self.define
                elif draft.attempt(source, is_pure=production in self.definitions and not draft.chance(20)):
                    break
        return draft.history[start:]

    def results(self):
        """The latest variables, since what nothing reads is never compiled."""
        draft = self.draft
        names = [name for name in draft.reference.variables if name in draft.arrays() or name in draft.scalars()]
        chosen = [names.pop(draft.below(len(names)) if draft.chance(20) else -1) for _ in names[: self.result_count]]
        return f"return {', '.join((chosen * self.result_count)[: self.result_count])}"

    def _depth(self):
        return self.draft.pick(1, 1, 1, 2, 2, 3) - (self.nesting > 0)

    def _writeable(self):
        return self.draft.pick_array(lambda x: x.flags.writeable or self.draft.chance(3))

    def _fitted(self, source, array):
        return f"np.asarray({source}).astype(np.{array.dtype.name})" if self.draft.chance(25) else source

    def define(self):
        return (
            f"{self.draft.new_name('v')} = {self.expressions.of(views.some_shape(self.draft), max(1, self._depth()))}"
        )

    def define_view(self):
        return f"{self.draft.new_name('v')} = {views.part_of(self.draft, *self.draft.pick_array())[0]}"

    def define_reshaped(self):
        draft = self.draft
        name, array = draft.pick_array()
        mask = self.expressions.condition(array.shape[: draft.pick(array.ndim, 1)], 0)
        source = draft.pick(*_OF_ANOTHER_SHAPE).format(name, mask, views.index(draft, array.shape[0]))
        return f"{draft.new_name('v')} = {source}" if draft.affords(array.size // 2) else None

    def define_scalar(self):
        draft, expressions = self.draft, self.expressions
        source = expressions.number(draft.below(3)) if draft.chance(50) else expressions.of((), self._depth())
        return f"{draft.new_name('s')} = {source}"

    def _target(self):
        name, array = self._writeable()
        source, shape = views.part_of(self.draft, name, array)
        return source if source.endswith("]") else f"{source}[...]", shape, array

    def write(self):
        target, shape, _ = self._target()
        return f"{target} = {self.expressions.operand(shape, self._depth() + 1)}"

    def update(self):
        target, shape, array = self._target()
        if target.removesuffix("[...]").isidentifier():
            target = target.removesuffix("[...]")
        value = self._fitted(self.expressions.operand(shape, self._depth()), array)
        return f"{target} {self.draft.pick(*_UPDATES)} {value}"

    def write_out(self):
        draft, expressions = self.draft, self.expressions
        target, shape, _ = self._target()
        if not shape:
            return None
        if draft.chance(15):
            return f"np.cumsum({expressions.leaf(shape)}, axis={draft.below(len(shape))}, out={target})"
        where = f", where={expressions.condition(shape, 0)}" if draft.chance(20) else ""
        operands = f"{expressions.of(shape, draft.below(2))}, {expressions.operand(shape, 1)}"
        return f"np.{draft.pick('add', 'subtract', 'multiply', 'maximum', 'less')}({operands}, out={target}{where})"

    def write_indexed(self):
        draft, (name, array) = self.draft, self._writeable()
        axis, count = draft.below(array.ndim), draft.some_size()
        if not draft.affords(*(shape := replaced(array.shape, axis, count))):
            return None
        positions, value = self.expressions.positions((count,), array.shape[axis]), self.expressions.operand(shape, 1)
        if axis == 0 and draft.chance(30):
            ufunc = draft.pick("add", "add", "maximum", "minimum")
            return f"np.{ufunc}.at({name}, {positions}, np.asarray({value}).astype(np.{array.dtype.name}))"
        return f"{name}[{':, ' * axis}{positions}] {draft.pick('=', '=', '+=')} {value}"

    def write_masked(self):
        draft, expressions, (name, array) = self.draft, self.expressions, self._writeable()
        mask = expressions.condition(array.shape[: draft.pick(array.ndim, array.ndim, 1)], 0)
        value = f"{expressions.of(array.shape, draft.below(2))}[{mask}]" if draft.chance(35) else expressions.number(0)
        return f"{name}[{mask}] {draft.pick('=', '=', '+=', '*=')} {value}"

    def rebind(self):
        name, array = self.draft.pick_array()
        if self.draft.chance(12):
            return f"{name} = {name}{self.draft.pick('[1:]', '[::-1]', '.T', '.copy()', '[..., :-1]')}"
        if self.draft.chance(50):
            return f"{name} = {name} {self.draft.pick('+', '-', '*')} {self.expressions.operand(array.shape, 1)}"
        return f"{name} = {self.expressions.of(array.shape, self._depth())}"

    def swap(self):
        name, array = self.draft.pick_array()
        others = [other for other, x in self.draft.arrays().items() if other != name and x.shape == array.shape]
        if not others:
            return None
        other = self.draft.pick(*others)
        return f"{name}, {other} = {other}, {self.draft.pick(name, name, f'{name} + {other}')}"

    def update_scalar(self):
        draft, expressions = self.draft, self.expressions
        if not (names := [name for name in draft.scalars() if name.startswith("s")]):
            return None
        name = draft.pick(*names)
        value = expressions.of((), self._depth()) if draft.chance(55) else expressions.number(1)
        return draft.pick(
            "{0} += {1}", "{0} += {1}", "{0} = {1}", "{0} = {0} * 100003 - {1}", "{0} = max({0}, {1})"
        ).format(name, value)

    def _test(self):
        draft, expressions = self.draft, self.expressions
        match draft.pick("element", "element", "number", "any", "both"):
            case "number":
                return f"{expressions.number(draft.below(2))} {draft.pick(*COMPARISONS)} {expressions.number(0)}"
            case "any":
                return f"{expressions.condition(views.some_shape(draft), 0)}.{draft.pick('any', 'all')}()"
            case "both":
                return f"({self._test()} {draft.pick('and', 'or', 'and not')} {expressions.condition((), 0)})"
        return expressions.condition((), draft.below(2))

    def _body(self, first_iteration="pass", indices=None):
        """The statements of a block, tried on its first iteration and then undone. With `indices` it is a loop."""
        draft, start, outer = self.draft, len(self.draft.history), (self.draft.indices, self.nesting, self.loops)
        if not draft.attempt(first_iteration, is_pure=True):
            return []
        draft.indices, self.nesting = draft.indices | (indices or {}), self.nesting + 1
        self.loops += indices is not None
        body = self.some(draft.pick(1, 1, 2))
        if draft.chance(25):
            leave = draft.pick(self.results(), *("break", "break", "continue", "continue") * (self.loops > 0))
            draft.rewind(start + 1)
            body.insert(draft.below(len(body) + 1), block(f"if {self._test()}", [leave]))
        draft.indices, self.nesting, self.loops = outer
        draft.rewind(start)
        return body

    def _with_a_scalar(self):
        """Something for a loop to carry."""
        if self.draft.chance(40):
            self.draft.attempt(f"{self.draft.new_name('s')} = {self.draft.pick('0', '0.0', '1')}")

    def branch(self):
        source = block(f"if {self._test()}", self._body())
        return f"{source}\n{block('else', self._body())}" if self.draft.chance(40) else source

    def for_loop(self):
        draft, index = self.draft, self.draft.new_name("i")
        self._with_a_scalar()
        name, array = draft.pick_array(lambda x: 0 < len(x) <= _MAX_ITERATIONS)
        if 0 < len(array) <= _MAX_ITERATIONS and draft.chance(20):
            row = draft.new_name("v")
            body = self._body(f"{index}, {row} = 0, {name}[0]", {index: len(array)})
            pairs = draft.pick("enumerate({0})", "enumerate({0})", "zip(range(len({0}) - 1), {0}[::-1])")
            return block(f"for {index}, {row} in {pairs.format(name)}", body)
        size = draft.some_size()
        bound = size if size <= _MAX_ITERATIONS and draft.chance(70) else draft.pick(2, 3, 5)
        forms = [
            "{}",
            "{}",
            "{}",
            "1, {}",
            "{} - 1, -1, -1",
            "0, {}, 2",
            "{} - 1",
            *(f"{i}, {{}}" for i in draft.indices),
        ]
        iterations = draft.pick(*forms).format(draft.size(bound))
        return block(f"for {index} in range({iterations})", self._body(f"{index} = {int(bound > 1)}", {index: bound}))

    def while_loop(self):
        draft, counter, bound = self.draft, self.draft.new_name("i"), self.draft.pick(2, 3, 6)
        self._with_a_scalar()
        test = f" and {self._test()}" if draft.chance(60) else ""
        body = self._body(f"{counter} = 1", {counter: bound + 1})
        return f"{counter} = 0\n" + block(f"while {counter} < {bound}{test}", [f"{counter} += 1", *body])
