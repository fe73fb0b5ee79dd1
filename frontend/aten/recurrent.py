"""`nn.LSTM`, `nn.GRU` and `nn.RNN` as one `scan` for each layer and direction.

torch's own decomposition unrolls the time steps, and leaves out the dropout between layers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.utils import create_bw_fn, materialize_as_graph

# From the input's share of the gates, the state's share and the states: the next states.
Cell: TypeAlias = Callable[..., list[Tensor]]


def _lstm(given: Tensor, recurrent: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    enter, forget, candidate, leave = (given + recurrent).chunk(4, -1)
    memory = forget.sigmoid() * memory + enter.sigmoid() * candidate.tanh()
    return [leave.sigmoid() * memory.tanh(), memory]


def _gru(given: Tensor, recurrent: Tensor, hidden: Tensor) -> list[Tensor]:
    reset, update, candidate = zip(given.chunk(3, -1), recurrent.chunk(3, -1), strict=True)
    new = (candidate[0] + candidate[1] * torch.add(*reset).sigmoid()).tanh()
    return [(hidden - new) * torch.add(*update).sigmoid() + new]


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A scan's results may not alias its operands or each other, and its states must keep their strides."""
    return [x.clone(memory_format=torch.contiguous_format) for x in tensors]


class _OverTime(torch.autograd.Function):
    """The output of every step, and then the last states. `weights` are the state's matrix and any projection.

    The gradient of torch's `scan` would save a copy of each weight at every step, and add to its gradient there too.
    """

    @staticmethod
    def forward(ctx: Any, cell: Cell, count: int, given: Tensor, bias: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        first, weights, is_saved = tensors[:count], tensors[count:], any(ctx.needs_input_grad)

        def step(*operands: Tensor) -> list[Tensor]:
            before, (given, bias, weight, *projection) = operands[:count], operands[count:]
            hidden, *rest = cell(given, recurrent := F.linear(before[0], weight, bias), *before)
            hidden = F.linear(hidden, *projection) if projection else hidden
            return _dense([hidden, *rest, hidden, *[recurrent, *before] * is_saved])

        results = scan_op(step, _dense(first), [given], (bias, *weights))
        ctx.cell, ctx.count = cell, count
        ctx.save_for_backward(given, *results[count + 1 :], *weights)
        return results[count], *results[:count]

    @staticmethod
    def backward(ctx: Any, to_outputs: Tensor, *to_last: Tensor) -> tuple[Tensor | None, ...]:
        count = ctx.count
        sequences, weights = ctx.saved_tensors[: 2 + count], ctx.saved_tensors[2 + count :]
        # The cell's gradient is traced here, since autograd is off inside a scan.
        examples = [x[0].detach().requires_grad_() for x in sequences]
        of_cell = materialize_as_graph(
            create_bw_fn(ctx.cell, tuple(examples)), (*examples, *ctx.cell(*examples)), force_enable_grad=True
        )

        def step(*operands: Tensor) -> list[Tensor]:
            (to_hidden, *to_rest), to_output = operands[:count], operands[count]
            inputs, (weight, *projection) = operands[count + 1 : -len(weights)], operands[-len(weights) :]
            to_hidden = to_hidden + to_output
            to_cell = to_hidden @ projection[0] if projection else to_hidden
            to_given, to_recurrent, to_state, *to_others = of_cell(*inputs, to_cell, *to_rest)
            projected = [to_hidden, ctx.cell(*inputs)[0]] if projection else []
            return _dense([to_state + to_recurrent @ weight, *to_others, to_given, to_recurrent, *projected])

        results = scan_op(step, _dense(to_last), [x.flip(0) for x in (to_outputs, *sequences)], tuple(weights))
        to_given, to_recurrent, *projected = (x.flip(0) for x in results[count:])
        pairs = [(to_recurrent, sequences[2]), projected][: len(weights)]
        to_weights = (to_result.flatten(0, 1).T @ operand.flatten(0, 1) for to_result, operand in pairs)
        return None, None, to_given, to_recurrent.sum((0, 1)), *results[:count], *to_weights


def _over_time(
    cell: Cell, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> tuple[Tensor, ...]:
    biases = weights[2:4] if has_biases else [None, x.new_zeros(len(weights[1]))]
    given, own = F.linear(x, weights[0], biases[0]), (weights[1], *weights[2 + 2 * has_biases :])
    results: tuple[Tensor, ...] = _OverTime.apply(cell, len(states), given, biases[1], *states, *own)
    return results


def _replacement(original: Callable[..., Any], cell: Cell) -> Callable[..., Any]:
    def recurrent(x: Tensor, first: Any, weights: Any, *options: Any) -> Any:
        if not isinstance(options[0], bool):
            return original(x, first, weights, *options)  # A packed sequence.
        has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = options
        first, directions = [first] if isinstance(first, Tensor) else first, 1 + is_bidirectional
        count, lasts = len(weights) // (layers * directions), []
        x = x.transpose(0, 1) if is_batch_first else x
        for layer in range(layers):
            x, outputs = F.dropout(x, dropout, is_training) if layer else x, []
            for is_reversed in range(directions):
                k = layer * directions + is_reversed
                states, own = [state[k] for state in first], weights[k * count : (k + 1) * count]
                sequence = x.flip(0) if is_reversed else x
                if torch.is_autocast_enabled(x.device.type):
                    # Only torch knows which types the states then have.
                    given = [state[None] for state in states]
                    output, *last = original(
                        sequence, given if given[1:] else given[0], own, has_biases, 1, 0.0, is_training, False, False
                    )
                    last = [state[0] for state in last]
                else:
                    output, *last = _over_time(cell, sequence, states, own, has_biases)
                lasts.append(last)
                outputs.append(output.flip(0) if is_reversed else output)
            x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
        return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*lasts, strict=True))

    return recurrent


_CELLS: dict[Callable[..., Any], Cell] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: lambda given, recurrent, hidden: [(given + recurrent).tanh()],
    torch.rnn_relu: lambda given, recurrent, hidden: [(given + recurrent).relu()],
}
RECURRENT_LAYERS = {original: _replacement(original, cell) for original, cell in _CELLS.items()}
