"""`nn.LSTM`, `nn.GRU` and `nn.RNN` as one `scan` for each layer and direction.

torch's own decomposition unrolls the time steps, and leaves out the dropout between layers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.scan import scan_op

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


def _over_time(
    cell: Cell, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> list[Tensor]:
    """The last states, and then the output of every step."""

    def step(*operands: Tensor) -> list[Tensor]:
        before, (given, weight, *others) = operands[: len(states)], operands[len(states) :]
        hidden, *rest = cell(given, F.linear(before[0], weight, *others[:has_biases]), *before)
        hidden = F.linear(hidden, others[-1]) if others[has_biases:] else hidden
        return [hidden, *rest, hidden.clone()]

    given = F.linear(x, weights[0], *weights[2 : 2 + has_biases])
    first = [state.clone(memory_format=torch.contiguous_format) for state in states]
    return list(scan_op(step, first, [given], (weights[1], *weights[2 + has_biases :])))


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
                    *last, output = _over_time(cell, sequence, states, own, has_biases)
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
