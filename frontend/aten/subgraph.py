"""A run of FX nodes that becomes one native call, which reads and writes torch's tensors without copying them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mlir import ir
from torch import fx

from ...dialects import decode
from ...passes.analysis.polynomial import Size, product
from ...passes.walk import holder_in, producer, replace, users
from ...runtime.cuda.abi import CPU
from ..options import Options
from ..tracing import Array, CapturedGraph, Graph, Unsupported, layout, sizes
from ..tracing.storage import write_buffer
from ..tracing.value import Value, part_count
from .device_launcher import device_launcher
from .dtypes import as_stored, element_of, from_stored, require_plain, stored_as
from .host import Host
from .interpreter import Interpreter
from .launcher import launcher
from .ops.operands import Writable
from .symbols import Symbols
from .translation import Bound, Translator


def _refuse_binding(number: Any, value: Any) -> None:
    raise Unsupported("a number in it depends on the elements of a tensor")


class NativeSubgraph:
    """Builds one `sw` graph, whose inputs are nodes of the host. Call its methods inside `with self.graph`."""

    def __init__(self, name: str, options: Options, host: Host) -> None:
        self.graph, self._host = Graph(name, options), host
        self._symbols = Symbols(self._size_input, self._scalar_input)
        self.translator = Translator(self._symbols)
        self.interpreter = Interpreter(self.translator, _refuse_binding)
        self._tensors: list[fx.Node] = []
        self._numbers: list[fx.Node] = []
        self._arrays: dict[Bound, Array] = {}

    def _input(self, node: fx.Node, example: Any) -> Any:
        (self._tensors if isinstance(example, np.ndarray) else self._numbers).append(node)
        return self.graph.input(example)

    def _size_input(self, expression: Any) -> Size:
        # Dynamo owns the guards, so these symbols get no example value on which tracing could specialise.
        number = self._input(self._host.evaluate(expression), np.int64(0)).read_value()
        low = 1 if expression.is_positive else 0 if expression.is_nonnegative else sizes.INT64_RANGE[0]
        return sizes.unknown(number.parts[0], low)

    def _scalar_input(self, expression: Any, type_: type) -> Value:
        value: Value = self._input(self._host.evaluate(expression), type_()).value
        return value

    def _buffer(self, node: fx.Node, dtype: np.dtype) -> Any:
        return self._input(node, np.empty((), dtype)).storage

    def read(self, node: fx.Node, example: torch.Tensor) -> Bound:
        require_plain(example)
        return self._bound(example, self._array(node, example))

    def _bound(self, example: torch.Tensor, array: Array) -> Bound:
        bound = Bound(example, from_stored(array.read_value(), element_of(example.dtype)))
        self._arrays[bound] = array
        return bound

    def _array(self, node: fx.Node, example: torch.Tensor) -> Array:
        dtype = stored_as(element_of(example.dtype))
        shape, strides = self._symbols.shape(example), self._symbols.steps(example.stride())
        if 0 in shape:
            return Array.of(Value.constant(0, dtype).broadcast_to(shape))
        if shape and all(isinstance(n, int) for n in shape + strides):
            order = layout.order_by_strides(strides)
            if layout.is_dense(shape, strides, order, 1):
                dense: Array = self._input(node, np.empty([shape[axis] for axis in order], dtype))
                return dense.transposed(layout.inverse(order))
        return Array(self._buffer(node, dtype), dtype, shape, [step * part_count(dtype) for step in strides])

    def region(self, argument: Bound, example: torch.Tensor) -> Bound:
        """The view `example` of an argument, which came from `read` or from `reread`."""
        if argument.example.is_complex():
            raise Unsupported("a complex argument is written in place by ATen")
        start, end = (self._symbols.size(x.storage_offset()) for x in (argument.example, example))
        shape, strides = self._symbols.shape(example), self._symbols.steps(example.stride())
        if 0 in shape:
            return self._bound(example, Array.of(Value.constant(0, self._arrays[argument].dtype).broadcast_to(shape)))
        return self._bound(example, self._arrays[argument].strided_view(shape, strides, end - start))

    def update(self, target: Bound, change: Callable[[Bound], Bound]) -> None:
        """Store `change(target)` in the memory of `target`, which is an argument or a region of one."""
        array = self._arrays[target]
        writable = Writable(target.value, array)
        new = change(Bound(target.example, writable))
        if not writable.is_written and new.value is not writable:
            array.write_value(as_stored(new.value))

    def reread(self, argument: Bound) -> Bound:
        return self._bound(argument.example, self._arrays[argument])

    def write(self, result: Bound) -> fx.Node:
        """The host's node for a new tensor that will hold `result`."""
        node = self._host.allocate(result.example)
        value, strides = as_stored(result.value), result.example.stride()
        if (temporary := self._whole_temporary(value, self._symbols.steps(strides))) is None:
            self.write_at(node, value, strides)
        else:
            replace(temporary, self._buffer(node, value.dtype).for_writing())
        return node

    def _whole_temporary(self, value: Value, steps: Sequence[Size]) -> ir.Operation | None:
        """The `sw.alloc` whose last contents are `value` in this layout. A new tensor can take its place."""
        read = producer(value.parts[0])
        if value.is_complex or read is None or read.name != "sw.read" or 0 in value.shape:
            return None
        (buffer,), view = decode(read)
        made = producer(buffer)
        if made is None or made.name != "sw.alloc" or decode(made)[1]["size"] != sizes.operand(product(value.shape)):
            return None
        is_same = view["offset"] == 0 and tuple(view["strides"]) == sizes.operands(steps)
        is_dense = tuple(steps) == tuple(layout.dense_strides(value.shape, layout.order_by_strides(steps)))
        is_final = all(
            user.name == "sw.read"
            or (user.name in ("sw.write", "sw.scatter") and holder_in(user, read.block).is_before_in_block(read))
            for user in users(buffer)
        )
        return made if is_same and is_dense and is_final else None

    def write_at(self, node: fx.Node, value: Value, strides: Sequence[Any]) -> None:
        if 0 not in value.shape:
            value, steps = as_stored(value), self._symbols.steps(strides)
            order = layout.order_by_strides(steps)
            buffer = self._buffer(node, value.dtype).for_writing()
            write_buffer(buffer, value.transpose(order), 0, [steps[axis] * len(value.parts) for axis in order])

    def finish(self) -> CapturedGraph | None:
        """Compile the graph and emit the host's call of it. Returns None if it has no writes and no checks."""
        if not self.graph.written and not self.graph.checks:
            return None
        captured = self.graph.finish([])
        launch = launcher(captured) if captured.backend == CPU else device_launcher(captured)
        self._host.call(launch, tuple(self._tensors), tuple(self._numbers))
        return captured
