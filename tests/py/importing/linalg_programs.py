"""Generates functions of linalg, tensor and scf ops. Floats hold small integers, so any order of a sum is exact."""

import contextlib
import math
import random
from typing import NamedTuple

import numpy as np
from upstream_runner import BUFFERIZE, DTYPES, mlir_opt, tensor

ELEMENTS = ("f32", "f32", "f64", "i32", "i64", "i8", "i16")
SIZES = (1, 2, 3, 5, 7, 9, 16, 17, 33)
_MAX_POINTS = 6000
_ON_FLOATS = "addf subf mulf maximumf minimumf maxnumf minnumf"
_ON_INTEGERS = "addi subi muli andi ori xori maxsi minsi maxui minui"


class Value(NamedTuple):
    name: str
    shape: tuple
    element: str
    # Whether its elements are below 8 in magnitude.
    is_small: bool = True


def _map(rank, exprs):
    return f"affine_map<({', '.join(f'd{k}' for k in range(rank))}) -> ({', '.join(exprs)})>"


class Generator:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.parameters, self.arguments, self.count = [], [], [], 0
        # An axis of one of these sizes is `?` in every type.
        self.dynamic = self.random.sample(SIZES, 2) if self.chance(0.35) else []
        self.sizes = {}
        if self.dynamic:
            holder = self.argument(self.dynamic, "i8")
            for axis, size in enumerate(self.dynamic):
                self.sizes[size] = self.op(f"tensor.dim {holder.name}, {self.number(axis)} : {self.type(holder)}")
        self.values = [self.argument(self.shape(), self.random.choice(ELEMENTS))]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank=None):
        while math.prod(shape := self.random.choices(SIZES, k=rank or self.random.choice([0, 1, 2, 2, 2, 3]))) > 1200:
            pass
        return tuple(shape)

    def type(self, value):
        return tensor(["?" if size in self.dynamic else size for size in value.shape], value.element)

    def typed(self, *values):
        return f"{', '.join(each.name for each in values)} : {', '.join(map(self.type, values))}"

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def number(self, number, type_="index"):
        return self.op(f"arith.constant {float(number) if type_[0] == 'f' else number} : {type_}")

    def define(self, text, shape, element, is_small=True, made=None):
        """`text` ends where the result's type goes. `made` has the sizes of that type, if the op decides them."""
        value = Value("", tuple(shape), element, is_small)
        type_ = self.type(value) if made is None else tensor(made, element)
        name = self.op(f"{text} {type_}")
        if type_ != self.type(value):
            name = self.op(f"tensor.cast {name} : {type_} to {self.type(value)}")
        return value._replace(name=name)

    def argument(self, shape, element):
        value = Value(self.name(), tuple(shape), element)
        self.parameters.append(f"{value.name}: {self.type(value)}")
        self.arguments.append(np.asarray(self.rng.integers(-7, 8, shape)).astype(DTYPES[element]))
        return value

    def operand(self, shape, element):
        """An earlier value, a constant or a new argument."""
        known = [
            each for each in self.values if (each.shape, each.element, each.is_small) == (tuple(shape), element, True)
        ]
        if known and self.chance(0.6):
            return self.random.choice(known)
        if self.chance(0.2):
            table = np.asarray(self.rng.integers(-7, 8, shape)).astype(DTYPES[element])
            return self.define(f'arith.constant dense<"0x{table.tobytes().hex()}"> :', shape, element, made=shape)
        return self.argument(shape, element)

    def empty(self, shape, element):
        return self.define(
            f"tensor.empty({', '.join(self.sizes[n] for n in shape if n in self.dynamic)}) :", shape, element
        )

    def initial(self, shape, element):
        if self.chance(0.5):
            return self.operand(shape, element)
        filling, blank = self.number(self.random.choice([0, 0, 1, -3]), element), self.empty(shape, element)
        return self.define(f"linalg.fill ins({filling} : {element}) outs({self.typed(blank)}) ->", shape, element)

    def pick(self):
        value = self.values[-1] if self.chance(0.6) else self.random.choice(self.values)
        if value.is_small:
            return value
        eight = self.number(8, value.element)
        sizes = ", ".join(self.sizes[n] for n in value.shape if n in self.dynamic)
        splat = self.define(f"tensor.splat {eight}{f'[{sizes}]' * bool(sizes)} :", value.shape, value.element)
        return self.define(
            f"arith.rem{'f' if value.element[0] == 'f' else 'si'} {value.name}, {splat.name} :",
            value.shape,
            value.element,
        )

    def converted(self, name, source, target):
        if source == target:
            return name
        kinds, is_wider = source[0] + target[0], int(target[1:]) > int(source[1:])
        cast = {"if": "sitofp", "fi": "fptosi", "ff": "extf" if is_wider else "truncf"}.get(kinds)
        return self.op(f"arith.{cast or ('extsi' if is_wider else 'trunci')} {name} : {source} to {target}")

    def expression(self, leaves, element, depth=2):
        """A scalar of small magnitude. `leaves` are (name, element) pairs."""
        if not depth or self.chance(0.25):
            return self.converted(*self.random.choice(leaves), element)
        a, b = (self.expression(leaves, element, depth - 1) for _ in range(2))
        is_float = element[0] == "f"
        if self.chance(0.25):
            predicate = self.random.choice(("olt", "oge", "une", "ugt") if is_float else ("slt", "ugt", "eq", "ule"))
            test = self.op(f"arith.cmp{'f' if is_float else 'i'} {predicate}, {a}, {b} : {element}")
            c = self.expression(leaves, element, 0)
            if self.chance(0.3):
                return self.op(
                    f"scf.if {test} -> {element} {{ scf.yield {c} : {element} }} else {{ scf.yield {b} : {element} }}"
                )
            return self.op(f"arith.select {test}, {c}, {b} : {element}")
        result = self.op(
            f"arith.{self.random.choice((_ON_FLOATS if is_float else _ON_INTEGERS).split())} {a}, {b} : {element}"
        )
        return self.op(f"arith.rem{'f' if is_float else 'si'} {result}, {self.number(8, element)} : {element}")

    def axis(self, extents, loop, is_output=False):
        """An index expression along `loop`, and a size that holds it."""
        n, other = extents[loop], self.random.randrange(len(extents))
        choices = [
            (f"d{loop} * 2 + 1", 2 * n),
            (f"{n - 1} - d{loop}", n),
            ("1", 2),
            ("0", 1),
            (f"d{loop} floordiv 2", n),
        ]
        choices += [(f"d{loop} * {step} + d{other}", step * (n - 1) + extents[other]) for step in (1, 2)]
        choices += [(f"d{loop} mod 3", 3)]
        return self.random.choice(choices) if self.chance(0.1 if is_output else 0.25) else (f"d{loop}", n)

    def indexed(self, extents, loops, is_output=False):
        loops = [*loops, *self.random.sample(loops, 1)] if loops and self.chance(0.06) else loops
        axes = [self.axis(extents, k, is_output) for k in self.random.sample(loops, len(loops))]
        # Upstream takes a result's dynamic size from the loops, even if they write only part of the axis.
        is_misjudged = is_output and any(size in self.dynamic and not expr[1:].isdigit() for expr, size in axes)
        if is_misjudged or math.prod(size for _, size in axes) > _MAX_POINTS:
            return self.indexed(extents, sorted(set(loops))[1:], is_output)
        return [expr for expr, _ in axes], [size for _, size in axes]

    def generic(self):
        x = self.pick()
        extents = list(x.shape)
        for size in self.random.choices(SIZES, k=self.random.choice([0, 0, 1, 1, 2])):
            extents += [size] * (math.prod(extents) * size <= _MAX_POINTS)
        order = self.random.sample(range(len(extents)), len(extents))
        extents, loops = [extents[k] for k in order], list(range(len(extents)))
        inputs = [(x, [f"d{order.index(axis)}" for axis in range(len(x.shape))])]
        for _ in range(self.random.choice([0, 1, 1, 2])):
            exprs, shape = self.indexed(extents, [k for k in loops if self.chance(0.75)])
            inputs.append((self.operand(shape, x.element if self.chance(0.7) else self.random.choice(ELEMENTS)), exprs))
        inputs += [
            (self.empty([extents[k]], "i8"), [f"d{k}"]) for k in loops if not any(f"d{k}" in e for _, e in inputs)
        ]
        kept, outputs = [k for k in loops if self.chance(0.7)], []
        for _ in range(self.random.choice([1, 1, 1, 2])):
            exprs, shape = self.indexed(extents, kept if self.chance(0.8) else loops, is_output=True)
            outputs.append(
                (self.initial(shape, x.element if self.chance(0.7) else self.random.choice(ELEMENTS)), exprs)
            )
        operands = [value for value, _ in inputs + outputs]
        scalars = [(self.name(), value.element) for value in operands]
        is_parallel = [all(f"d{k}" in exprs for _, exprs in outputs) for k in loops]
        iterators = ", ".join('"parallel"' if each else '"reduction"' for each in is_parallel)
        result, maps = self.name(), ", ".join(_map(len(loops), exprs) for _, exprs in inputs + outputs)
        self.lines += [
            f"{result}:{len(outputs)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"ins({self.typed(*operands[: len(inputs)])}) outs({self.typed(*operands[len(inputs) :])}) {{",
            f"^bb0({', '.join(f'{name}: {element}' for name, element in scalars)}):",
        ]
        leaves = [pair for pair, (value, _) in zip(scalars, inputs, strict=False) if not self.is_empty(value)]
        if loops and self.chance(0.3):
            index = self.op(
                f"arith.remui {self.op(f'linalg.index {self.random.choice(loops)} : index')}, {self.number(5)} : index"
            )
            leaves.append((self.op(f"arith.index_cast {index} : index to i32"), "i32"))
            if tables := [each for each in self.values if each.is_small and each.shape and min(each.shape) >= 5]:
                table = self.random.choice(tables)
                leaves.append(
                    (
                        self.op(
                            f"tensor.extract {table.name}[{', '.join([index] * len(table.shape))}] : {self.type(table)}"
                        ),
                        table.element,
                    )
                )
        totals = scalars[len(inputs) :]
        updates = [self.update(leaves, total, totals) for total in totals]
        types = ", ".join(self.type(value) for value, _ in outputs)
        self.lines += [f"linalg.yield {', '.join(updates)} : {', '.join(e for _, e in totals)}", f"}} -> ({types})"]
        return [value._replace(name=f"{result}#{k}", is_small=False) for k, (value, _) in enumerate(outputs)]

    def is_empty(self, value):
        return any(line.startswith(f"{value.name} = tensor.empty") for line in self.lines)

    def update(self, leaves, total, totals):
        (name, element), kind = total, self.random.choice(["set", "combine", "combine", "product", "product", "any"])
        suffix = "f" if element[0] == "f" else "i"
        # Upstream's bufferization drops the elements that are not written, unless the body uses the old ones.
        self.op(f"arith.add{suffix} {name}, {name} : {element}")
        if kind == "any":
            # Another output may be large, and out of this type's range.
            bounded = [
                (self.op(f"arith.rem{'f' if e[0] == 'f' else 'si'} {n}, {self.number(8, e)} : {e}"), e)
                for n, e in totals
            ]
            return self.expression([*leaves, *bounded * 2], element)
        x = self.expression(leaves, element, 0 if kind == "product" else 2)
        if kind == "product":
            product = self.op(f"arith.mul{suffix} {x}, {self.converted(*leaves[-1], element)} : {element}")
            return self.op(f"arith.add{suffix} {name}, {product} : {element}")
        combiner = self.random.choice((_ON_FLOATS.replace("mulf", "") if suffix == "f" else _ON_INTEGERS).split())
        return (
            x
            if kind == "set"
            else self.op(f"arith.{combiner} {', '.join(self.random.sample([name, x], 2))} : {element}")
        )

    def named(self):
        x, pick = self.pick(), self.random.choice
        element, (n, c, f), (k, step, gap) = (
            x.element,
            (pick([1, 2]), pick([1, 3, 8]), pick([2, 16, 17])),
            (pick([1, 2, 3]), pick([1, 2]), pick([1, 2])),
        )
        h, w, width = pick([1, 3, 5]), pick([2, 7]), pick(SIZES)
        image = [(size - 1) * step + (k - 1) * gap + 1 for size in (h, w)]
        choices = {
            "conv_2d_nchw_fchw": ([n, c, *image], [f, c, k, k], [n, f, h, w]),
            "conv_2d_nhwc_hwcf": ([n, *image, c], [k, k, c, f], [n, h, w, f]),
            "conv_2d_ngchw_gfchw": ([n, 2, c, *image], [2, 3, c, k, k], [n, 2, 3, h, w]),
            "depthwise_conv_2d_nhwc_hwc": ([n, *image, f], [k, k, f], [n, h, w, f]),
            f"pooling_nchw_{pick(['sum', 'max'])}": ([n, c, *image], [k, k], [n, c, h, w]),
        }
        name, attributes = (
            pick(list(choices)),
            f"{{strides = dense<{step}> : vector<2xi64>, dilations = dense<{gap}> : vector<2xi64>}}",
        )
        if 1 <= len(x.shape) <= 3 and self.chance(0.6):
            name, attributes = ["vecmat", "matmul", "batch_matmul"][len(x.shape) - 1], ""
            choices[name] = (x.shape, [*x.shape[:-2], x.shape[-1], width], [*x.shape[:-1], width])
        left, right, shape = choices[name]
        a, b = self.operand(left, element) if attributes else x, self.operand(right, element)
        if attributes and min(left[-2:]) > 2 and self.chance(0.5):
            a = self.pad(
                self.operand([*left[:-2], left[-2] - 2, left[-1] - 1], element),
                [0] * (len(left) - 2) + [1, 0],
                [0] * (len(left) - 2) + [1, 1],
            )[0]
        start = self.initial(shape, element)
        return [
            self.define(
                f"linalg.{name} {attributes} ins({self.typed(a, b)}) outs({self.typed(start)}) ->",
                shape,
                element,
                False,
            )
        ]

    def transpose(self):
        if not (x := self.pick()).shape:  # Upstream aborts on these.
            return [x]
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        blank = self.empty([x.shape[axis] for axis in order], x.element)
        return [
            blank._replace(
                name=self.op(f"linalg.transpose ins({self.typed(x)}) outs({self.typed(blank)}) permutation = {order}")
            )
        ]

    def part(self, x):
        """The text of a slice's offsets, sizes and strides, and its shape."""
        steps = [self.random.choice([1, 1, 2]) for _ in x.shape]
        shape = [self.random.randint(1, (n + step - 1) // step) for n, step in zip(x.shape, steps, strict=True)]
        starts = [
            self.random.randint(0, n - 1 - (m - 1) * step) for n, m, step in zip(x.shape, shape, steps, strict=True)
        ]
        offsets = [self.number(start) if self.chance(0.3) else str(start) for start in starts]
        return f"[{', '.join(offsets)}] [{', '.join(self.sizes.get(n, str(n)) for n in shape)}] {steps}", shape

    def extract_slice(self):
        where, shape = self.part(x := self.pick())
        shape = [n for n in shape if n != 1] if 1 not in self.dynamic and self.chance(0.5) else shape
        return [self.define(f"tensor.extract_slice {x.name}{where} : {self.type(x)} to", shape, x.element)]

    def insert_slice(self, x=None):
        where, shape = self.part(x := x or self.pick())
        part = self.operand(shape, x.element)
        return [
            self.define(
                f"tensor.insert_slice {part.name} into {x.name}{where} : {self.type(part)} into", x.shape, x.element
            )
        ]

    def pad(self, x=None, low=None, high=None):
        x = x or self.pick()
        low, high = (given or self.random.choices([0, 1, 2], k=len(x.shape)) for given in (low, high))
        filling, indices = (
            self.number(self.random.choice([0, 4]), x.element),
            ", ".join(f"{self.name()}: index" for _ in low),
        )
        shape = [a + n + b for a, n, b in zip(low, x.shape, high, strict=True)]
        made = ["?" if old in self.dynamic else new for old, new in zip(x.shape, shape, strict=True)]
        body = f"{{ ^bb0({indices}): tensor.yield {filling} : {x.element} }}"
        return [
            self.define(
                f"tensor.pad {x.name} low{low} high{high} {body} : {self.type(x)} to", shape, x.element, made=made
            )
        ]

    def concat(self):
        if not (x := self.pick()).shape:
            return [x]
        axis = self.random.randrange(len(x.shape))
        y = self.operand([self.random.choice(SIZES) if k == axis else n for k, n in enumerate(x.shape)], x.element)
        shape = [n + y.shape[k] * (k == axis) for k, n in enumerate(x.shape)]
        made = ["?" if {a, b} & {*self.dynamic} else n for a, b, n in zip(x.shape, y.shape, shape, strict=True)]
        text = f"tensor.concat dim({axis}) {x.name}, {y.name} : ({self.type(x)}, {self.type(y)}) ->"
        return [self.define(text, shape, x.element, made=made)]

    def collapse(self):
        if len((x := self.pick()).shape) < 2:
            return [x]
        cut = self.random.randrange(len(x.shape) - 1)
        groups = [[k, k + 1] if k == cut else [k] for k in range(len(x.shape)) if k != cut + 1]
        shape = [math.prod(x.shape[k] for k in group) for group in groups]
        made = [
            "?" if any(x.shape[k] in self.dynamic for k in group) else n for group, n in zip(groups, shape, strict=True)
        ]
        return [
            self.define(f"tensor.collapse_shape {x.name} {groups} : {self.type(x)} into", shape, x.element, made=made)
        ]

    def region(self, values):
        """Ops that end in a `scf.yield` of values like `values`."""
        outer, self.values = self.values, [*self.values, *values]
        self.steps(self.random.randint(0, 2), is_nested=True)
        results = [self.insert_slice(x)[0] if self.chance(0.6) else self.operand(x.shape, x.element) for x in values]
        self.lines.append(f"scf.yield {self.typed(*results)}")
        self.values = outer

    def control_flow(self):
        x = self.pick()
        values, result = [x, self.operand(x.shape, x.element)][: self.random.choice([1, 2])], self.name()
        types = ", ".join(map(self.type, values))
        if self.chance(0.6):
            bounds = [self.number(n) for n in (0, self.random.choice([0, 1, 3]), 1)]
            inner = [value._replace(name=self.name()) for value in values]
            pairs = ", ".join(f"{a.name} = {b.name}" for a, b in zip(inner, values, strict=True))
            steps = f"{self.name()} = {bounds[0]} to {bounds[1]} step {bounds[2]}"
            self.lines.append(f"{result}:{len(values)} = scf.for {steps} iter_args({pairs}) -> ({types}) {{")
            self.region(inner)
        else:
            first = self.op(f"tensor.extract {x.name}[{', '.join([self.number(0)] * len(x.shape))}] : {self.type(x)}")
            test = self.op(f"arith.cmpi sgt, {self.converted(first, x.element, 'i32')}, {self.number(0, 'i32')} : i32")
            self.lines.append(f"{result}:{len(values)} = scf.if {test} -> ({types}) {{")
            self.region(values)
            self.lines.append("} else {")
            self.region(values)
        self.lines.append("}")
        return [value._replace(name=f"{result}#{k}") for k, value in enumerate(values)]

    def steps(self, count, is_nested=False):
        kinds = [
            *[self.generic] * 8,
            *[self.named] * 3,
            self.transpose,
            self.extract_slice,
            self.insert_slice,
            self.pad,
        ]
        kinds += [self.concat, self.collapse, *[self.control_flow] * (not is_nested) * 2]
        for _ in range(count):
            made = self.random.choice(kinds)()
            self.values = self.values + [each for each in made if math.prod(each.shape) <= _MAX_POINTS]

    def function(self):
        self.steps(self.random.randint(1, 5))
        results = [self.values[-1], *self.random.choices(self.values, k=self.random.randint(0, 2))]
        heading = f"func.func @f({', '.join(self.parameters)}) -> ({', '.join(map(self.type, results))}) {{"
        return "\n".join([heading, *self.lines, f"return {self.typed(*results)}", "}"])


_TILING = """
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
    %ops = transform.structured.match ops{{["linalg.matmul", "linalg.batch_matmul", "linalg.conv_2d_nhwc_hwcf",
        "linalg.pooling_nchw_sum"]}} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loops{count} = transform.structured.tile_using_{kind} %ops tile_sizes {sizes}
        : (!transform.any_op) -> ({types})
    transform.yield
  }}
}}"""
_TO_MEMREFS = f"convert-elementwise-to-linalg,{BUFFERIZE} function-boundary-type-conversion=identity-layout-map}}"
# Upstream's passes turn one program into others of the same meaning. `linalg-fuse-elementwise-ops` does not, for a
# result that is written in part or that reads its old value.
_REWRITES = (
    "canonicalize,cse",
    "convert-elementwise-to-linalg,linalg-generalize-named-ops",
    _TO_MEMREFS,
    f"{_TO_MEMREFS},canonicalize",
    f"{_TO_MEMREFS},convert-linalg-to-affine-loops",
    f"{_TO_MEMREFS},convert-linalg-to-parallel-loops",
)


class Program(NamedTuple):
    text: str
    arguments: list
    # The same function, after upstream's passes or as it is.
    rewritten: str


def program(seed):
    generator = Generator(seed)
    text = rewritten = generator.function()
    if generator.chance(0.3):
        # Not every loop bound can be an affine one.
        with contextlib.suppress(AssertionError):
            rewritten = mlir_opt(text, f"--pass-pipeline=builtin.module({generator.random.choice(_REWRITES)})")
    elif "matmul" in text or "hwcf" in text:
        kind, sizes = generator.random.choice([("for", [2, 4, 3]), ("for", [8, 16]), ("forall", [4, 5])])
        loops = len(sizes) if kind == "for" else 1
        types = ", ".join(["!transform.any_op"] * (1 + loops))
        rewritten = mlir_opt(
            text + _TILING.format(kind=kind, sizes=sizes, count=f":{loops}", types=types), "--transform-interpreter"
        )
    return Program(text, generator.arguments, rewritten)
