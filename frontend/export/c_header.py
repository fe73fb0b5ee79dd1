"""Generates the C function that follows a program's plan, and the header around it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...runtime.artifact import Manifest
from ...runtime.expressions import translate, variables
from ...runtime.plan import BUFFER, Integer, Named, Output, Scalar, Slot, View
from ...runtime.program import Failure, Message
from ..errors import ExportError
from .c_prelude import PRELUDE
from .interface import axis_of, distinct, results_of, spelled_type, whole_view

_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "//": "div", "%": "mod"}
_STATUSES = {
    "STEPWELL_OK": "no error",
    "STEPWELL_OUT_OF_MEMORY": "out of memory",
    "STEPWELL_CANCELLED": "cancelled",
    "STEPWELL_BAD_SIZE": "a dimension is out of its range",
    "STEPWELL_OVERLAP": "an array that the program writes overlaps another",
}


def identifier(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]+", "_", text).strip("_")


def _string(text: str) -> str:
    plain = re.compile(rb"[ -~](?<![\"\\?])")
    spelled = (chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in text.encode(errors="replace"))
    return f'"{"".join(spelled)}"'


def _part_size(dtype: np.dtype) -> int:
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


def _c_type(dtype: np.dtype) -> str:
    """A complex number is two of its parts, and a float16 is its bits."""
    if dtype.kind in "fc":
        return {2: "uint16_t", 4: "float", 8: "double"}[_part_size(dtype)]
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


class _Entry:
    """Builds the C function. The `sizes` statements run first, and `outputs` after the native call has succeeded."""

    def __init__(self, manifest: Manifest, name: str, weight_offsets: Sequence[int]) -> None:
        self.manifest, self.name, self.weight_offsets = manifest, name, weight_offsets
        dimensions = [*dict.fromkeys(axis.dimension for _, _, axis in manifest.signature.dynamic_axes())]
        self.dimensions = dict(zip(dimensions, distinct(f"dim_{identifier(d.name)}" for d in dimensions), strict=True))
        # Each parameter's declaration, with its comment.
        self.parameters: list[tuple[str, str]] = [("stepwell_context *context", "")]
        self.sizes: list[str] = []
        self.outputs: list[str] = []
        # The caller's memory, as a pointer and its length in bytes.
        self.written: list[tuple[str, str]] = []
        self.read: list[tuple[str, str]] = []
        # The allocations that lie in the caller's memory.
        self.in_place: dict[str, str] = {}

    def size(self, size: str) -> str:
        def operation(name: str, a: str, b: str) -> str:
            return (
                f"stepwell_{name}({a}, {b})" if name.isalpha() else f"stepwell_{_OPERATIONS[name]}(&status, {a}, {b})"
            )

        def atom(value: int | str) -> str:
            if isinstance(value, str) and value.startswith("r"):
                return f"results[{value[1:]}].integer"
            axis = axis_of(self.manifest, value) if isinstance(value, str) else value
            if isinstance(axis, int):
                return "INT64_MIN" if axis == -(2**63) else str(axis)
            scaled = self.dimensions[axis.dimension]
            scaled = operation("*", str(axis.scale), scaled) if axis.scale != 1 else scaled
            return operation("+", scaled, str(axis.offset)) if axis.offset else scaled

        return translate(size, atom, operation)

    def bytes(self, view: View) -> str:
        return self.size("*".join([*(f"({size})" for size in view.shape), str(view.dtype.itemsize)]))

    def add_dimensions(self) -> None:
        for dimension, name in self.dimensions.items():
            self.parameters.append((f"int64_t {name}", f"from {dimension.min} to {dimension.max}"))
            self.sizes.append(f"if ({name} < {dimension.min} || {name} > {dimension.max}) return STEPWELL_BAD_SIZE;")
        for condition in self.manifest.signature.conditions:
            self.sizes.append(f"if (!({self.size(condition.size)} {condition.relation} 0)) return STEPWELL_BAD_SIZE;")

    def add_inputs(self) -> None:
        inputs = self.manifest.signature.inputs
        for number, name in enumerate(distinct(f"in_{identifier(each.path)}" for each in inputs)):
            view, is_written = whole_view(self.manifest, f"x{number}"), number in self.manifest.plan.written
            declaration = f"{'' if is_written else 'const '}{_c_type(view.dtype)} *{name}"
            self.parameters.append((declaration, spelled_type(self.manifest, view) + ", written" * is_written))
            self.sizes.append(f"char *x{number} = (char *)(uintptr_t){name};")
            (self.written if is_written else self.read).append((f"x{number}", self.bytes(view)))
        for number, offset in enumerate(self.weight_offsets, len(inputs)):
            self.sizes.append(f"char *x{number} = {self.name}_weights + {offset};")

    def add_result(self, path: str, name: str, output: Output) -> None:
        description = spelled_type(self.manifest, output)
        if isinstance(output, Integer):
            self.parameters.append((f"int64_t *{name}", description))
            self.outputs.append(f"*{name} = {self.size(output.size)};")
        elif isinstance(output, Scalar):
            self.parameters.append((f"{_c_type(output.dtype)} *{name}", description))
            for part, result in enumerate(output.results):
                self.outputs.append(f"memcpy({name} + {part}, &results[{result}], sizeof *{name});")
        elif not isinstance(output, View):
            raise ExportError(f"the type of {path} depends on the data, which a C function cannot return")
        elif any(variable.startswith("r") for size in output.shape for variable in variables(size)):
            type_ = _c_type(output.dtype)
            self.parameters.append((f"{type_} **{name}", f"{description}, to be freed by the caller"))
            self.parameters.append((f"int64_t *shape_{name}", f"its {len(output.shape)} sizes"))
            self.sizes.insert(0, f"*{name} = NULL;")
            self.outputs += [f"shape_{name}[{axis}] = {self.size(size)};" for axis, size in enumerate(output.shape)]
            self.outputs.append(f"*{name} = ({type_} *)stepwell_allocate(&status, {self.bytes(output)});")
            self.outputs += self._copy(f"*{name}", output)
        else:
            self.parameters.append((f"{_c_type(output.dtype)} *{name}", description))
            self.written.append((name, self.bytes(output)))
            if self._can_be_made_in_place(output):
                assert isinstance(output.memory, Named)
                self.in_place[output.memory.name] = name
            else:
                self.outputs += self._copy(name, output)

    def _can_be_made_in_place(self, view: View) -> bool:
        if not isinstance(view.memory, Named) or view.memory.name[0] != "o" or view.memory.name in self.in_place:
            return False
        order = self.manifest.plan.allocations[int(view.memory.name[1:])].order
        return view == whole_view(self.manifest, view.memory.name) and [*order] == sorted(order)

    def _copy(self, target: str, view: View) -> list[str]:
        unit, rank = _part_size(view.dtype), len(view.shape)
        memory = (
            view.memory.name if isinstance(view.memory, Named) else f"(char *)results[{view.memory.result}].pointer"
        )
        axes = [
            self.size(size) for n, step in zip(view.shape, view.steps, strict=True) for size in (n, f"({step})*{unit}")
        ]
        start = f"{memory} + {self.size(f'({view.offset})*{unit}')}"
        return [
            "if (!status) {",
            f"    const int64_t axes[] = {{{', '.join(axes or ['0', '0'])}}};",
            f"    stepwell_copy((char *){target}, {start}, {rank}, axes, {view.dtype.itemsize});",
            "}",
        ]

    def _slot(self, number: int, slot: Slot) -> str:
        if slot.type == BUFFER:
            return f"slots[{number}].pointer = &{slot.source};"
        if scalar := re.fullmatch(r"(x[0-9]+)(\.real|\.imag)?", slot.source):
            unit = _part_size(whole_view(self.manifest, scalar[1]).dtype)
            return f"memcpy(&slots[{number}], {scalar[1]} + {unit * (scalar[2] == '.imag')}, {unit});"
        return f"slots[{number}].integer = {self.size(slot.source)};"

    def body(self) -> list[str]:
        plan, blocks = self.manifest.plan, [*self.written, *self.read]
        lines = ["int status = STEPWELL_OK;", *self.sizes]
        if blocks:
            starts, lengths = (", ".join(column) for column in zip(*blocks, strict=True))
            lines += [f"void *const starts[] = {{{starts}}};", f"const int64_t bytes[] = {{{lengths}}};"]
            overlaps = f"stepwell_overlaps({len(blocks)}, {len(self.written)}, starts, bytes)"
            lines.append(f"if (!status && {overlaps}) return STEPWELL_OVERLAP;")
        allocations = [f"o{number}" for number in range(len(plan.allocations))]
        for name in allocations:
            made = f"stepwell_allocate(&status, {self.bytes(whole_view(self.manifest, name))})"
            lines.append(f"char *{name} = (char *){self.in_place.get(name, made)};")
        return [
            *lines,
            # A failed check leaves four details among the results.
            f"stepwell_slot slots[{len(plan.slots) + 1}] = {{{{0}}}}, results[{len(plan.results) + 4}];",
            *(self._slot(number, slot) for number, slot in enumerate(plan.slots)),
            f"if (!status) status = {self.name}_entry(context, slots, results);",
            *(["if (!status) {", *_indented(self.outputs), "}"] if self.outputs else []),
            *(f"free({name});" for name in allocations if name not in self.in_place),
            "return status;",
        ]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _explanation(failure: Failure) -> str:
    texts = [
        "".join(part if isinstance(part, str) else "?" for part in each.parts)
        if isinstance(each, Message)
        else each.value
        for each in failure.arguments
    ]
    name = failure.classes[0].partition(":")[2] if failure.classes else "a case that only Python can run"
    return ": ".join([f"{failure.site.filename}:{failure.site.line}", name, *map(str, texts)])


def header(manifest: Manifest, name: str, weight_offsets: Sequence[int]) -> str:
    """It needs an object that exports `{name}_entry`, and the weights at these offsets in `{name}_weights`."""
    entry, results = _Entry(manifest, name, weight_offsets), results_of(manifest)
    entry.add_dimensions()
    entry.add_inputs()
    for (path, output), parameter in zip(results, distinct(identifier(path) for path, _ in results), strict=True):
        entry.add_result(path, parameter, output)
    ends = [*[","] * (len(entry.parameters) - 1), ")"]
    parameters = [
        f"{declaration}{end}" + f" /* {note} */" * bool(note)
        for (declaration, note), end in zip(entry.parameters, ends, strict=True)
    ]
    texts = {**_STATUSES, **{str(k): _explanation(failure) for k, failure in enumerate(manifest.failures, 1)}}
    lines = [
        f"/* Generated by Stepwell. Link the object file beside it, with -lm -pthread. See {name}_run below. */",
        f"#ifndef STEPWELL_PROGRAM_{name}\n#define STEPWELL_PROGRAM_{name}\n",
        *(f"#include <{each}.h>" for each in ("pthread", "stdbool", "stdint", "stdlib", "string")),
        '\n#ifdef __cplusplus\nextern "C" {\n#endif\n',
        PRELUDE,
        f"extern char {name}_weights[];",
        f"int {name}_entry(stepwell_context *, stepwell_slot *, stepwell_slot *);\n",
        "/* Arrays are dense, in C order. Returns a status. */",
        *(f"static inline int {name}_run(", *_indented(parameters), "{", *_indented(entry.body()), "}\n"),
        f"static inline const char *{name}_error(int status)\n{{\n    switch (status) {{",
        *(f"    case {status}: return {_string(text)};" for status, text in texts.items()),
        '    default: return "unknown status";\n    }\n}\n',
        "#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n".join(lines)
