"""Compares a compiled function with eager PyTorch."""

import copy

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

EXACT = {"rtol": 0, "atol": 0}


def native(function, fallback=False, **options):
    return torch.compile(function, backend="stepwell", fullgraph=True, options={"fallback": fallback}, **options)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _memory(tree):
    """Each tensor's layout, and the first one whose storage it shares."""
    found = [x for x in tensors(tree) if x.numel()]
    addresses = [x.untyped_storage().data_ptr() for x in found]
    strides = [[stride for n, stride in zip(x.shape, x.stride(), strict=True) if n > 1] for x in found]
    return [*zip(map(addresses.index, addresses), strides, [x.storage_offset() for x in found], strict=True)]


def agrees(function, *args, compiled=None, **tolerance):
    """In results, layouts, aliasing, writes to the arguments and, if any argument asks for them, gradients."""
    outcomes = []
    for run in (compiled or native(function), function):
        given = copy.deepcopy(args)
        torch.manual_seed(1)
        results = run(*given)
        outputs, inputs = ([x for x in tensors(tree) if x.requires_grad] for tree in (results, given))
        seeds = [torch.arange(x.numel()).cos().to(x.dtype).view(x.shape) for x in outputs]
        gradients = torch.autograd.grad(outputs, inputs, seeds) if inputs else ()
        outcomes.append(((results, tensors(given), gradients), _memory((given, results))))
    (got, got_memory), (want, want_memory) = outcomes
    assert_close(got, want, equal_nan=True, **tolerance)
    assert got_memory == want_memory
    return got[0]
