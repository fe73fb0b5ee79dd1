"""Expressions of a given shape. Types are left to chance: a statement that NumPy rejects is drawn again."""

import math

from . import views

DTYPES = ("float64", "float32", "int64", "int32", "bool", "uint8", "int16", "float16", "complex128", "complex64")
DTYPES += ("int8", "uint16", "uint32", "uint64")
COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")

_NUMBERS = ("1", "2", "3", "0", "(-1)", "0.5", "2.0", "(-1.5)", "0.0", "True", "np.float32(2)", "200", "0.1")
_UNARY = ("(-{})", "abs({})", "np.square({})", "({} ** 2)", "np.sign({})", "np.floor({})", "{}.copy()", "({} / 2)")
_UNARY += ("np.sqrt(abs({}))", "(~{})", "np.clip({}, 1, 3)", "np.isnan({})", "np.conj({})", "{}.real", "{}.imag")
_UNARY += ("({} / 3)", "({} * 0.3 + 0.1)", "(1 - {} * 0.7)")
_BINARY = {
    **{"({} + {})": 22, "({} - {})": 16, "({} * {})": 20, "np.maximum({}, {})": 4, "np.minimum({}, {})": 3},
    "({} / {})": 5,
    **dict.fromkeys(("({} // {})", "({} % {})", "({} & {})", "({} | {})", "({} ^ {})"), 2),
    **dict.fromkeys(("({} << {})", "({} >> {})", "np.fmax({}, {})", "np.copysign({}, {})", "np.fmod({}, {})"), 1),
}
_ROUNDED = (("std", ""), ("nanvar", ", ddof=1"), ("linalg.norm", ""))
_REDUCTIONS = {
    **{"{}.sum({})": 12, "{}.max({})": 4, "{}.min({})": 3, "{}.mean({})": 2, "{}.prod({})": 1},
    **dict.fromkeys(("{}.any({})", "{}.all({})", "np.count_nonzero({}, {})", "np.nansum({}, {})"), 1),
    **dict.fromkeys(("np.bitwise_xor.reduce({}, {})", "np.ptp({}, {})", "{}.argmax({})", "{}.argmin({})"), 1),
    **dict.fromkeys(("np.nanmax({}, {})", "np.nanmean({}, {})", "np.nanargmin({}, {})", "np.median({}, {})"), 1),
    **dict.fromkeys(("{}.sum({}, dtype=np.float64)", "np.logical_or.reduce({}, {})", "{}.max({}, initial=1)"), 1),
    **{f"np.rint(np.{name}(np.clip({{}}.astype(float), -99, 99), {{}}{options}) * 8)": 1 for name, options in _ROUNDED},
}
_ALONG_AN_AXIS = ("np.cumsum({}, axis={})",) * 3 + ("np.maximum.accumulate({}, axis={})", "np.cumprod({}, axis={})")
_ALONG_AN_AXIS += ("np.sort({}, axis={})", "np.argsort({}, axis={}, kind='stable')", "np.flip({}, {})")
_ALONG_AN_AXIS += ("np.roll({}, 1, {})", "np.roll({}, -2, {})")
_TRANSCENDENTALS = ("exp", "tanh", "sin", "cos", "log1p", "arctan")

# By the rank of the result, 0 being any. `x` and `y` have its shape, `u` and `v` are vectors as long as its first and
# last axes, which have the sizes `n` and `m`, and `w` is any vector.
_LIBRARY = {
    0: (
        *("np.select([{x} > 1, {y} < 0], [{x}, {y}], 2)", "np.round({x})", "np.searchsorted(np.sort({w}), {x})"),
        *("np.searchsorted(np.sort({w}), {x}, 'right')", "np.interp({x}, [-4, 0, 4], [4, -4, 12])"),
        *("np.diff({x}, axis=0, prepend=1)", "np.concatenate(np.split({x}, [1])[::-1])", "np.nan_to_num({x})"),
        *("np.partition(np.stack([{x}, {y}, {x}]), 1, 0)[1]", "np.trace(np.multiply.outer(np.eye(2), {x}))"),
        *("np.tile({x}, 2)[..., ::2]", "np.repeat({x}, 2, 0)[1::2]", "np.full_like({x}, {w}[0])"),
        *("np.isin({x}, {w})", "np.insert(np.delete({x}, -1, 0), 0, 1, 0)"),
    ),
    1: (
        *("np.bincount({w}.astype(np.int64) % {n}, minlength={n})", "np.histogram({w}, {n}, (0, {n}))[0]"),
        *("np.convolve({x}, {w}[:2], 'same')", "np.linspace(1, {n}, {n})", "np.diag(np.add.outer({x}, {y}))"),
    ),
    2: (
        *("np.outer({u}, {v})", "np.subtract.outer({u}, {v})", "np.eye({n}, {m}, 1)", "np.meshgrid({v}, {u})[0]"),
        *("np.tensordot({x}, np.diag({v}), 1)", "np.einsum('ij,j->ij', {x}, {v})"),
    ),
}


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Expressions:
    """Each production takes a shape and the depth left, and gives source, or None if it does not fit the shape."""

    def __init__(self, draft):
        self.draft = draft
        self.of_any_shape = {self.binary: 44, self.unary: 8, self.reduction: 14, self.where: 5, self.cast: 4}
        self.of_any_shape |= {self.product: 6, self.transcendental: 2, self.condition: 2}
        self.of_arrays = {self.along_an_axis: 7, self.gather: 6, self.joined: 4, self.padded: 2, self.reshaped: 4}
        self.of_arrays |= {self.sliced: 4, self.created: 2, self.triangle: 1, self.library_call: 12}

    def of(self, shape, depth):
        if depth <= 0:
            return self.leaf(shape)
        production = self.draft.weighted(self.of_any_shape | self.of_arrays if shape else self.of_any_shape)
        return production(shape, depth - 1) or self.binary(shape, depth - 1)

    def leaf(self, shape):
        draft = self.draft
        is_exact = not draft.chance(35)
        name, array = draft.pick_array(lambda x: x.shape == shape if is_exact else views.covers(x, shape))
        if not views.covers(array, shape):
            name, array = draft.pick_array(lambda x: views.covers(x, shape))
        source = views.view(draft, name, array, shape)
        if views.covers(array, shape):
            return source
        if len(shape) > 1 and draft.chance(75):
            return f"({self.leaf(shape[:-1])}[..., None] {draft.pick('+', '*', '-')} {self.leaf(shape[-1:])})"
        return f"np.broadcast_to({source}, {draft.sizes(shape)})"

    def operand(self, shape, depth):
        """Something that broadcasts to `shape`."""
        draft, depth = self.draft, self.draft.below(depth + 1)
        match draft.weighted({"whole": 11, "number": 4, "fewer": 4, "scalar": 1}):
            case "number":
                return self.number(0)
            case "scalar":
                return self.of((), depth)
            case "fewer" if len(shape) > 1:
                axis = draft.below(len(shape))
                return self.of(replaced(shape, axis), depth) + (f"[{':, ' * axis}None]" if axis else "")
        return self.of(shape, depth)

    def number(self, depth):
        """Mostly one of Python's own."""
        draft = self.draft
        if depth <= 0:
            if (names := draft.scalars()) and draft.chance(55):
                return draft.pick(*names[-4:])
            return draft.pick(*_NUMBERS)
        form = draft.weighted(
            {
                **dict.fromkeys(("({} + {})", "({} - {})", "({} * {})"), 6),
                **dict.fromkeys(("({} // {})", "({} % {})", "({} / {})", "max({}, {})", "min({}, {})"), 2),
                **dict.fromkeys(("abs({})", "int({})", "float({})", "math.floor({})", "({} * 3037000501 + {})"), 2),
                **dict.fromkeys(("({} << 40)", "({} + 9223372036854775805)", "({0} if {0} > {1} else {1})"), 1),
            }
        )
        sides = [self.of((), 0) if draft.chance(30) else self.number(draft.below(depth)) for _ in range(2)]
        return form.format(*sides)

    def condition(self, shape, depth):
        return f"({self.of(shape, depth)} {self.draft.pick(*COMPARISONS)} {self.operand(shape, 0)})"

    def positions(self, shape, size):
        """Integers that index an axis of `size`, though not always."""
        draft = self.draft
        whole = f"{self.of(shape, draft.below(2))}.astype(np.{draft.pick('int64', 'int64', 'int32', 'int8')})"
        forms = {"({} % {})": 12, "({} % {} - 1)": 4, "({} * 37 % {})": 3, "{}": 2, "({} % {} + 1)": 1}
        return draft.weighted(forms).format(whole, draft.size(size))

    def unary(self, shape, depth):
        return self.draft.pick(*_UNARY).format(self.of(shape, depth))

    def binary(self, shape, depth):
        sides = [self.of(shape, depth), self.operand(shape, depth)]
        return self.draft.weighted(_BINARY).format(*(sides[::-1] if self.draft.chance(35) else sides))

    def where(self, shape, depth):
        return f"np.where({self.condition(shape, 0)}, {self.operand(shape, depth)}, {self.operand(shape, depth)})"

    def cast(self, shape, depth):
        return f"{self.of(shape, depth)}.astype(np.{self.draft.pick(*DTYPES)})"

    def transcendental(self, shape, depth):
        """Rounded, so that what follows is exact again."""
        return f"np.rint(np.{self.draft.pick(*_TRANSCENDENTALS)}({self.of(shape, depth)}) * 8)"

    def reduction(self, shape, depth):
        draft = self.draft
        source, axes = list(shape), []
        spare = list(draft.pick_array(lambda x: x.ndim > len(shape))[1].shape)
        for size in shape:
            if size in spare:
                spare.remove(size)
        for size in (spare or [draft.some_size()])[: draft.pick(1, 3)]:
            axis = len(source) - draft.below(len(source) + 1)
            axes = [*(k + (k >= axis) for k in axes), axis]
            source.insert(axis, size)
        if not draft.affords(*source):
            return None
        axis = None if not shape and draft.chance(60) else axes[0] if len(axes) == 1 else tuple(axes)
        return draft.weighted(_REDUCTIONS).format(self.of(tuple(source), depth), f"axis={axis}")

    def product(self, shape, depth):
        draft, inner = self.draft, self.draft.some_size()
        left, right = (*shape[:-1], inner), (*shape[:-2] * draft.below(2), inner, *shape[-1:])
        if len(shape) == 1 and draft.chance(50):
            left, right = (*shape, inner), (inner,)
        if not (draft.affords(*left) and draft.affords(*right)) or math.prod(shape) * inner > 100 * draft.most_elements:
            return None
        forms = ["({} @ {})"] * 3 + ["np.dot({}, {})", "np.einsum('ij,jk->ik', {}, {})"] * (
            len(left) == len(right) == 2
        )
        return draft.pick(*forms).format(self.of(left, depth), self.of(right, draft.below(depth + 1)))

    def along_an_axis(self, shape, depth):
        return self.draft.pick(*_ALONG_AN_AXIS).format(self.of(shape, depth), self.draft.below(len(shape)))

    def gather(self, shape, depth):
        draft = self.draft
        axis, size = draft.below(len(shape)), draft.some_size()
        if not draft.affords(*(source := replaced(shape, axis, size))):
            return None
        match draft.pick("axis", "axis", "whole", "pair", "along", "take"):
            case "whole":
                return f"{self.of((size,), depth)}[{self.positions(shape, size)}]"
            case "pair" if draft.affords(size, other := draft.some_size()):
                pair = f"{self.positions(shape, size)}, {self.positions(shape[-1:], other)}"
                return f"{self.of((size, other), depth)}[{pair}]"
            case "along":
                return f"np.take_along_axis({self.of(source, depth)}, {self.positions(shape, size)}, {axis})"
            case "take":
                return f"np.take({self.of(source, depth)}, {self.positions((shape[axis],), size)}, {axis})"
        return f"{self.of(source, depth)}[{':, ' * axis}{self.positions((shape[axis],), size)}]"

    def joined(self, shape, depth):
        axis = self.draft.below(len(shape))
        if shape[axis] == 2:
            return f"np.stack([{self.of(replaced(shape, axis), depth)}, {self.leaf(replaced(shape, axis))}], {axis})"
        first = views.shrunk(self.draft, shape[axis])
        parts = [self.of(replaced(shape, axis, size), depth) for size in (first, shape[axis] - first)]
        return f"np.concatenate([{', '.join(self.draft.shuffled(parts))}], {axis})"

    def padded(self, shape, depth):
        widths = [self.draft.pick((0, 0), (1, 1), (0, 1), (2, 0)) if size > 2 else (0, 0) for size in shape]
        inner = tuple(size - sum(width) for size, width in zip(shape, widths, strict=True))
        return f"np.pad({self.of(inner, depth)}, {widths}, '{self.draft.pick('constant', 'edge', 'reflect', 'wrap')}')"

    def reshaped(self, shape, depth):
        if len(shape) == 1:
            name, array = self.draft.pick_array(lambda x: x.ndim > 1 and x.size >= shape[0])
            flat = f"{self.of(array.shape, depth) if depth else name}.ravel()"
            return f"{flat}[:{self.draft.size(shape[0])}]" if array.size >= shape[0] else None
        return f"{self.of(tuple(self.draft.shuffled(shape)), depth)}.reshape({self.draft.sizes(shape)})"

    def sliced(self, shape, depth):
        """A view of a computed value."""
        array = self.draft.pick_array(lambda x: views.covers(x, shape))[1]
        return views.view(self.draft, self.of(array.shape, depth), array, shape) if views.covers(array, shape) else None

    def created(self, shape, depth):
        draft = self.draft
        forms = ("np.zeros({0}, np.{1})", "np.ones({0}, np.{1}, order='F')", "np.full({0}, {2})", "np.zeros_like({3})")
        forms += (f"np.arange({draft.size(shape[0])})",) * 3 * (len(shape) == 1)
        return draft.pick(*forms).format(draft.sizes(shape), draft.pick(*DTYPES), self.number(0), self.leaf(shape))

    def library_call(self, shape, depth):
        draft = self.draft
        form = draft.pick(*_LIBRARY[0], *_LIBRARY.get(len(shape), ()) * 2)
        if not draft.affords(3, *shape) or ("np.diag" in form and not draft.affords(shape[-1], shape[-1])):
            return None
        shapes = {"x": shape, "y": shape, "u": shape[:1], "v": shape[-1:], "w": (draft.some_size(),)}
        operands = {
            name: self.of(each, draft.below(depth + 1)) for name, each in shapes.items() if f"{{{name}}}" in form
        }
        return form.format(n=draft.size(shape[0]), m=draft.size(shape[-1]), **operands)

    def triangle(self, shape, depth):
        return f"np.{self.draft.pick('triu', 'tril')}({self.of(shape, depth)})" if len(shape) > 1 else None
