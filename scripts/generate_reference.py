"""Writes the reference pages in docs/ from the declarations of the dialect, the passes and the NumPy functions."""

import builtins
import cmath
import functools
import inspect
import itertools
import math
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack
import scipy.linalg
import scipy.special

from stepwell.dialects import PRIMITIVES, Effect, Primitive
from stepwell.dialects.attributes import ATTRIBUTES as IR_ATTRIBUTES
from stepwell.dialects.attributes import Attribute, Kind
from stepwell.dialects.primitive import Param
from stepwell.dialects.registration import IRDL_FILE, irdl_definition
from stepwell.frontend.numpy_ops import table
from stepwell.frontend.numpy_ops.linalg import problems
from stepwell.frontend.numpy_ops.ufunc.kernels import LOOPS
from stepwell.frontend.tracing.host.callbacks import call_back
from stepwell.frontend.tracing.traced import ATTRIBUTES, METHODS
from stepwell.passes.base import all_passes, is_user_pass
from stepwell.passes.pipelines import PIPELINES, cpu_stages, gpu_stages
from stepwell.passes.target import TARGETS

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by scripts/generate_reference.py. Change the source, and run `make docs`. -->"
# Their code has a call of LAPACK too, for large matrices.
COMPILED_SOLVERS = {"cho_factor", "cho_solve", "cholesky", "det", "inv", "slogdet", "solve", "solve_triangular"}
NAMESPACES = {
    "numpy": np,
    "numpy.lib.stride_tricks": np.lib.stride_tricks,
    "numpy.linalg": np.linalg,
    "numpy.fft": np.fft,
    "numpy.random.Generator": np.random.Generator,
    "numpy.random": np.random,
    "scipy.fft": scipy.fft,
    "scipy.fftpack": scipy.fftpack,
    "scipy.linalg": scipy.linalg,
    "scipy.special": scipy.special,
    "math": math,
    "cmath": cmath,
    "builtins": builtins,
}


def page(title: str, *blocks: str) -> str:
    return "\n\n".join([NOTICE, f"# {title}", *blocks]) + "\n"


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def bullets(*items: str) -> str:
    return "\n".join(
        textwrap.fill(" ".join(item.split()), 120, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        for item in items
    )


def markdown_table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def primitive_row(name: str, primitive: Primitive) -> list[str]:
    operands = [*primitive.operands, *([f"{primitive.variadic}..."] if primitive.variadic else [])]
    parameters = [
        f"`{key}`: {kind.name.lower() if isinstance(kind, Param) else ' or '.join(kind)}"
        for key, kind in primitive.params.items()
    ]
    return [f"`{name}`", as_code(operands), "; ".join(parameters), primitive.summary]


def attribute_row(name: str, attribute: Attribute) -> list[str]:
    value = (
        attribute.kind.value if isinstance(attribute.kind, Kind) else " or ".join(f'`"{s}"`' for s in attribute.kind)
    )
    holders = " or ".join(holder.value for holder in attribute.holders)
    return [f"`{name}`", re.sub(r"\w+\.\w+", r"`\g<0>`", holders), value, attribute.meaning]


def dialect_page() -> str:
    families: dict[str, list[list[str]]] = {
        "Elementwise ops": [],
        "Other pure ops": [],
        "Ops that keep their order": [],
    }
    elementwise, pure, ordered = families.values()
    for name, primitive in PRIMITIVES.items():
        family = elementwise if primitive.elementwise else pure if primitive.effect is Effect.PURE else ordered
        family.append(primitive_row(name, primitive))
    header = ["Op", "Operands", "Parameters", "Meaning"]
    return page(
        "The sw dialect",
        paragraph(f"""Capture emits these {len(PRIMITIVES)} ops, inside `func` and `scf` ops. A value is a scalar, a
            tensor of rank 1 or more, or a buffer (a flat `memref<?xT>`). Broadcasts and casts are explicit, and an
            unsigned integer's type says so (`ui8`). A `bf16` is only moved and cast. The ops are written in MLIR's
            generic form:"""),
        '```mlir\n%1 = "sw.reduce"(%0) {axes = [1], kind = "add"} : (tensor<4x9xf32>) -> tensor<4xf32>\n```',
        "## Kinds of parameter",
        "A `shape` or `dtype` parameter is part of the result's type. The others are attributes. The flag "
        "`libm` asks for the C library's result.",
        markdown_table(["Kind", "Holds"], ([kind.name.lower(), kind.value] for kind in Param)),
        *itertools.chain(*((f"## {title}", markdown_table(header, rows)) for title, rows in families.items())),
        "## Attributes",
        paragraph("""The front end and the passes pass facts to later passes in these discardable attributes. A function
            is a `func.func`, or the `llvm.func` that it is lowered to. Argument positions count from 0."""),
        markdown_table(
            ["Attribute", "On", "Value", "Meaning"], itertools.starmap(attribute_row, IR_ATTRIBUTES.items())
        ),
        "## Verification",
        paragraph("""The verifier runs in `stepwell-opt` on the input and after each pass, after each pass of a user's,
            and on the IR of an exported program before it is compiled. It checks each op's types and parameters, and
            also rejects:"""),
        bullets(
            """any other attribute whose name starts with `sw.` or `stepwell.`, on an op, an argument or a result. Give
            attributes of your own another prefix;""",
            "an attribute of the table in the wrong place, with a malformed value, or without one that it needs;",
            "a `sw.begin_grad` or `sw.begin_batch` without an end marker of the same `level` later in its block.",
        ),
    )


def pass_row(name: str, factory: Callable[..., Any]) -> list[str]:
    options = (option.replace("_", "-") for option in inspect.signature(factory).parameters)
    return [f"`--{name}`", as_code(options), (inspect.getdoc(factory) or "").partition("\n")[0]]


def passes_page() -> str:
    header = ["Flag", "Options", "Effect"]
    ours = {name: cls for name, cls in all_passes().items() if not is_user_pass(cls)}
    return page(
        "Passes",
        "Each pass and pipeline is a flag of [stepwell-opt](stepwell-opt.md).",
        markdown_table(header, itertools.starmap(pass_row, ours.items())),
        paragraph(f"""`cpu` is one of {as_code(["host", *sorted(TARGETS)])}. Its default is `STEPWELL_CPU`, or else
            `host`."""),
        "## Pipelines",
        markdown_table(
            [*header, "Runs"],
            ([*pass_row(name, make), as_code(step.name for step in make())] for name, make in PIPELINES.items()),
        ),
        "## Stages",
        paragraph("""`compiled.lower(...).ir(stage)` gives the IR at a stage. `sw` is the simplified graph, and `asm` is
            LLVM's output for `llvm`."""),
        markdown_table(
            ["Stage", "Passes since the stage before"],
            ([f"`{stage}`", as_code(step.name for step in steps)] for stage, steps in cpu_stages().items()),
        ),
        paragraph("""For a [GPU](gpu.md), `ptx` is LLVM's output for the kernels in `nvvm`, and `llvm` is the host's
            code."""),
        markdown_table(
            ["Stage", "Passes since the stage before"],
            ([f"`{stage}`", as_code(step.name for step in steps)] for stage, steps in gpu_stages().items()),
        ),
        *required_forms(),
    )


def required_forms() -> Iterator[str]:
    yield "## The normal form"
    yield paragraph("""The passes use upstream dialects, but take only the subset that the passes before them produce.
        `sw-import` brings [other IR](upstream-ir.md) into it. `sw-normalize` verifies and restores it, and runs by
        itself after a pass that is not Stepwell's. If `stepwell-opt` starts with a pass that comes after
        `sw-to-linalg`, input that cannot be repaired is an error.""")
    yield "### Up to `sw-to-linalg`"
    yield bullets(
        """A tensor argument with dynamic sizes has [`sw.sizes`](dialect.md#attributes). `scf` ops and `func.call`
        carry scalars and buffers, never the tensors of `sw` ops.""",
        """`sw-to-linalg` lowers no `sw.flat_apply`, no marker of `grad` or `vmap`, and no sort, partition,
        `sw.nonzero` or `sw.fft`. Run `sw-inline-calls`, `sw-resolve-transforms`, `sw-expand-sort` and `sw-expand-fft`
        first, or for a GPU `sw-gpu-expand-sort` and `sw-fft-to-matmuls`.""",
    )
    yield "### Linalg ops"
    yield paragraph("""This holds for each pass that reads linalg ops, from `sw-fuse` to `sw-vectorize` and
        `sw-gpu-map`.""")
    yield bullets(
        """The only linalg ops are `linalg.generic` and `linalg.fill`. Named ops such as `linalg.matmul` are not
        lowered, and neither is a `linalg.fill` that does not start a reduction.""",
        """Each result of an indexing map is a loop index or a constant. Any other index is computed in the body from
        `linalg.index`, for a `tensor.extract`, `memref.load` or `memref.store`. Apart from those, the body has only
        `arith` and `math` ops with one result.""",
        """A reduction combines into its output with one associative op: an addition, multiplication, minimum, maximum,
        bitwise op or `math.fma`. The output comes from a `linalg.fill` of that op's identity, earlier in the same
        block. On tensors, only a reduction may read its output.""",
        """Iterations are independent, and each does its loads before its stores, unless the op has
        `stepwell.ordered`.""",
        "A result on tensors has each element written.",
        "Elements in memory are `i8`, `i16`, `i32`, `i64`, `f16`, `f32` or `f64`.",
    )
    yield "### Buffers, after `sw-bufferize`"
    yield bullets(
        """Every buffer argument and `memref.alloc` has the flat type `memref<?xT>`. There is no `memref.dealloc`:
        `sw-plan-memory` works out the lifetimes.""",
        """A linalg op takes a buffer through a `memref.reinterpret_cast` of the flat buffer, which gives the sizes. A
        view with an offset, or that is not row-major, has a `strided` layout in its type.""",
        "Different buffer arguments are assumed not to overlap, unless they have the same `sw.overlaps`.",
    )
    yield "### Loops"
    yield bullets(
        """An `scf.for` over `i64` is a user loop, which comes from the Python source. `sw-spread-loops` may vectorize
        it or run it on threads, and `sw-cancellation` makes it poll if it can run for long, as it does an `scf.while`.
        An `scf.for` over `index` belongs to a kernel, and gets neither.""",
        """For `sw-parallelize`, an `scf.forall` counts one index up from 0, has no results, is not inside another, and
        allocates the same sizes in every task.""",
    )
    yield "### `sw-to-llvm`"
    yield bullets(
        "No `sw` op, tensor, `linalg.generic`, `scf.forall` or `memref.alloc` is left.",
        """Public functions become entry points, and cannot be called. Only they and functions with
        `stepwell.subroutine` have the context, so only they can call back, launch a kernel or call a subroutine.""",
    )


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def calls_back(implementation: Any) -> bool:
    """Whether it, or a function of its own module that it uses, has the graph call back into Python."""
    while isinstance(implementation, functools.partial):
        implementation = implementation.func
    pending, seen = [implementation], set()
    while pending:
        function = pending.pop()
        if function is call_back:
            return True
        if isinstance(function, FunctionType) and function.__module__ in (implementation.__module__, problems.__name__):
            if function not in seen:
                pending += [function.__globals__.get(name) for name in names_in(function.__code__)]
                pending += [cell.cell_contents for cell in function.__closure__ or ()]
            seen.add(function)
    return False


def treatment(function: Any) -> str | None:
    implementation = table._find(function)
    if isinstance(function, np.ufunc) and function.signature is None:
        # Every ufunc is in the table, and one without a loop falls back. Which those are varies with NumPy's version.
        return "Compiled" if any(ufunc is function for ufunc, _ in LOOPS) else None
    if function.__name__ in COMPILED_SOLVERS and implementation is not None:
        return "Compiled"
    if implementation is not None:
        return "Fallbacks" if calls_back(implementation) else "Compiled"
    return "Fallbacks" if table.handles(function) and not isinstance(function, np.ufunc) else None


def namespace_blocks(title: str, namespace: Any) -> Iterator[str]:
    members = sorted(vars(namespace).items())
    functions = {name: each for name, each in members if callable(each) and getattr(each, "__name__", "") == name}
    yield f"## {title}"
    for wanted in ("Compiled", "Fallbacks"):
        if names := [name for name, function in functions.items() if treatment(function) == wanted]:
            yield paragraph(f"**{wanted}:** {as_code(names)}")


def functions_page() -> str:
    return page(
        "NumPy functions",
        paragraph("""A **compiled** function becomes part of the graph. A **fallback** stays NumPy's own: the graph
            calls it, in order, `compiled.stats.fallbacks` counts it, and `fullgraph=True` refuses it. A ufunc that is
            not listed is a fallback. A compiled function that gets a keyword or dtype that it does not handle falls
            back or breaks the graph. Any other function that NumPy writes in Python, such as `np.piecewise`,
            is captured from its source if it can be. The rest break the graph."""),
        paragraph("""Aliases such as `np.abs` are listed under the function's own name. The methods `reduce`,
            `accumulate`, `outer` and `at` of compiled ufuncs are compiled too, and so is `reduceat` of sums, products,
            extremes and logical or bitwise operations."""),
        paragraph("""The graph calls the library for some sizes of [solvers](numpy.md#linear-algebra) and
            [FFTs](numpy.md#fourier-transforms)."""),
        "## numpy.ndarray",
        paragraph(f"**Methods:** {as_code(sorted(METHODS))}"),
        paragraph(f"**Attributes:** {as_code(sorted(ATTRIBUTES))}"),
        *itertools.chain(*itertools.starmap(namespace_blocks, NAMESPACES.items())),
    )


PAGES = {"dialect.md": dialect_page, "passes.md": passes_page, "numpy-functions.md": functions_page}

if __name__ == "__main__":
    for file_name, write in PAGES.items():
        (DOCS / file_name).write_text(write())
    IRDL_FILE.write_text(irdl_definition())
