"""Runs PyTorch's OpInfo samples through `torch.compile(backend="stepwell")` and compares them with eager.

Each operator's verdict is appended to the results file, and a later run skips those that are there. An operator is
*untestable* if torch's own `aot_eager` backend cannot take it whole either, or disagrees with eager as well.
"""

import argparse
import collections
import copy
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.testing._internal import common_methods_invocations as catalogue
from torch.utils._pytree import tree_leaves, tree_map_only

from scripts.generate_reference import as_code, markdown_table, paragraph
from stepwell.frontend.aten.backend import stats
from stepwell.frontend.aten.ops import find_rule

VERDICTS = ("compiled", "fallback", "untestable", "wrong", "error", "crash")
FAILURES = VERDICTS[3:]
_TREATMENTS = ("Rule", "Decomposed", "Sizes and numbers", "Drawn by ATen", "Fallback")
SECONDS_PER_OPERATOR = 600
# A result that is not close to eager's still passes if its error against float64 is at most this many times eager's.
ERROR_RATIO = 4
# The operators that give indices in order, with the position of their `dim`.
_ORDERINGS = {"sort": 1, "argsort": 1, "topk": 2}

Sample = tuple[tuple[Any, ...], dict[str, Any]]

# torch's wrapper reseeds around each call, which Dynamo cannot trace. `_outcome` seeds both sides instead.
catalogue.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


@dataclass(frozen=True)
class Trial:
    dtype: torch.dtype = torch.float32
    samples: int = 4
    gradients: bool = False
    dynamic: bool = False


def name_of(info: Any) -> str:
    return ".".join(filter(None, [info.name, info.variant_test_name]))


def operators(dtype: torch.dtype) -> dict[str, Any]:
    return {name_of(info): info for info in catalogue.op_db if dtype in info.supported_dtypes("cpu")}


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _outcome(function: Callable[..., Any], samples: Sequence[Sample], gradients: bool) -> Any:
    """The results, the arguments afterwards, and the gradients of a fixed combination of the results."""
    samples = copy.deepcopy(samples)
    torch.manual_seed(0)
    results = function(samples)
    outputs = [x for x in _tensors(results) if x.requires_grad]
    inputs = [x for x in _tensors(samples) if x.requires_grad]
    found = []
    if gradients and outputs and inputs:
        seeds = [torch.arange(x.numel()).cos().to(x.dtype).view(x.shape) for x in outputs]
        found = list(torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True))
    return results, _tensors(samples), found


def _without_ties(name: str, samples: Sequence[Sample], outcome: Any) -> Any:
    """An index may name any of several equal elements, so it is replaced by that element and its count of uses."""

    def specified(x: torch.Tensor, dim: int, indices: torch.Tensor) -> Any:
        uses = torch.zeros(x.shape, dtype=torch.int64).scatter_add(dim, indices, torch.ones_like(indices))
        return x.detach().gather(dim, indices), uses.gather(dim, indices)

    def of_sample(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        dim = kwargs.get("dim", next(iter(args[_ORDERINGS[name] :]), -1))
        *values, indices = _tensors(result)
        return result if kwargs.get("stable") else (values, specified(args[0], dim, indices))

    if name not in _ORDERINGS:
        return outcome
    return [of_sample(*sample, result) for sample, result in zip(samples, outcome[0], strict=True)], *outcome[1:]


def _each(op: Callable[..., Any]) -> Callable[[Sequence[Sample]], list[Any]]:
    return lambda samples: [op(*args, **kwargs) for args, kwargs in samples]


def _samples(info: Any, trial: Trial) -> list[Sample]:
    """Up to `trial.samples` of the operator's samples, evenly spaced, without those that eager mode rejects."""
    torch.manual_seed(0)
    gradients = trial.gradients and info.supports_autograd
    every = list(info.sample_inputs("cpu", trial.dtype, requires_grad=gradients))
    places = sorted({k * (len(every) - 1) // max(trial.samples - 1, 1) for k in range(trial.samples if every else 0)})
    accepted = []
    for sample in (every[place] for place in places):
        candidate = tree_map_only(torch.Tensor, _leaf, ((sample.input, *sample.args), dict(sample.kwargs)))
        try:
            _outcome(_each(info.op), [candidate], gradients)
        except Exception:
            continue
        accepted.append(candidate)
    return accepted


def _leaf(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _in_float64(tensor: torch.Tensor) -> torch.Tensor:
    wide = torch.promote_types(tensor.dtype, torch.float64)
    return tensor.detach().to(wide).requires_grad_(tensor.requires_grad) if _is_inexact(tensor) else tensor


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _compare(got: Any, want: Any, exact: Callable[[], Any], undefined: bool) -> None:
    pairs = zip(tree_leaves(got), tree_leaves(want), strict=True)
    for position, (ours, eager) in enumerate(pairs):
        if undefined and isinstance(eager, torch.Tensor):
            assert (ours.shape, ours.dtype) == (eager.shape, eager.dtype), "the shape or dtype differs"
            continue
        try:
            torch.testing.assert_close(ours, eager, equal_nan=True)
        except AssertionError:
            if not isinstance(eager, torch.Tensor) or not _is_as_accurate(ours, eager, tree_leaves(exact())[position]):
                raise


def _is_as_accurate(ours: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> bool:
    if not _is_inexact(eager) or (ours.shape, ours.dtype) != (eager.shape, eager.dtype):
        return False
    same = (ours == eager) | (ours.isnan() & eager.isnan())
    our_error, eager_error = ((x - exact).abs() for x in (ours, eager))
    return bool(our_error[~same].max() <= ERROR_RATIO * eager_error.nan_to_num(0, 0).max())


def _run(info: Any, samples: Sequence[Sample], trial: Trial, backend: str) -> tuple[str, str]:
    torch._dynamo.reset()
    function, before = _each(info.op), stats.fallbacks
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=trial.dynamic)

    def outcome(run: Callable[..., Any], given: Sequence[Sample]) -> Any:
        return _without_ties(info.name, given, _outcome(run, given, trial.gradients))

    want = outcome(function, samples)
    try:
        got = outcome(compiled, samples)
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"

    def exact() -> Any:
        try:
            return outcome(function, tree_map_only(torch.Tensor, _in_float64, samples))
        except RuntimeError:
            return want

    try:
        _compare(got, want, exact, undefined="empty" in info.name or info.name.startswith("resize"))
    except (AssertionError, ValueError, TypeError) as error:
        return "wrong", str(error)
    return "fallback" if stats.fallbacks > before else "compiled", ""


def judge(info: Any, trial: Trial) -> tuple[str, str]:
    """The verdict, and what explains it. All samples share one graph, unless that fails."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = _samples(info, trial)
        if not samples:
            return "untestable", "eager takes no sample"
        verdict, detail = _run(info, samples, trial, "stepwell")
        if verdict in FAILURES:
            usable = [sample for sample in samples if _run(info, [sample], trial, "aot_eager")[0] not in FAILURES]
            if not usable:
                return "untestable", detail
            # Samples may share memory in a way that torch cannot take in one graph.
            if _run(info, usable, trial, "aot_eager")[0] in FAILURES:
                each = (_run(info, [sample], trial, "stepwell") for sample in usable)
                return max(each, key=lambda outcome: VERDICTS.index(outcome[0]))
            if len(usable) < len(samples):
                return _run(info, usable, trial, "stepwell")
    return verdict, detail


def read_results(path: Path) -> dict[str, dict[str, str]]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {record["operator"]: record for record in map(json.loads, lines)}


def _record(path: Path, name: str, verdict: str, detail: str) -> None:
    detail = " ".join(detail.split())[:400]
    with path.open("a") as file:
        print(json.dumps({"operator": name, "verdict": verdict, "detail": detail}), file=file)
    print(f"{name}: {verdict}" + f": {detail}" * (verdict in FAILURES), flush=True)


def _pending(path: Path, names: Sequence[str]) -> Iterator[str]:
    done = read_results(path)
    return (name for name in names if name not in done)


def _run_all(path: Path, infos: dict[str, Any], trial: Trial) -> None:
    """Judge each operator in a child process, so that a crash or a hang loses only that operator."""
    while any(_pending(path, list(infos))):
        if (child := os.fork()) == 0:
            try:
                for name in _pending(path, list(infos)):
                    signal.alarm(SECONDS_PER_OPERATOR)
                    _record(path, name, *judge(infos[name], trial))
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            _record(path, next(_pending(path, list(infos))), "crash", f"status {status}")


def summary(verdicts: Sequence[str]) -> str:
    counts = collections.Counter(verdicts)
    share = counts["compiled"] / max(len(verdicts) - counts["untestable"], 1)
    listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
    return f"{len(verdicts)} operators: {listed}. {share:.1%} of the testable ones need no fallback."


def _core_operators() -> dict[str, list[str]]:
    """The Core ATen operators, grouped by the least favourable treatment among their overloads."""
    names = (name.partition("::")[2] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    groups = collections.defaultdict(list)
    for packet in sorted({name.partition(".")[0] for name in names}):
        family = getattr(torch.ops.aten, packet)
        every = (getattr(family, overload) for overload in family.overloads())
        overloads = [op for op in every if torch.Tag.core in op.tags]
        if overloads:
            groups[max(map(_treatment, overloads), key=_TREATMENTS.index)].append(packet)
    return {treatment: groups[treatment] for treatment in _TREATMENTS}


def _treatment(op: Any) -> str:
    if op.name().startswith("aten::sym_") or op.overloadpacket is torch.ops.aten._local_scalar_dense:
        return "Sizes and numbers"
    if op is torch.ops.aten.nonzero.default:
        return "Fallback"  # Its rule serves only `from_torch`.
    if find_rule(op.name()) or find_rule(op.name(), is_complex=True):
        return "Rule"
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "Drawn by ATen"
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    # Functionalisation replaces an operator that writes.
    return "Decomposed" if op in decomposition_table or is_composite or op._schema.is_mutable else "Fallback"


def table(results: dict[str, dict[str, str]], trial: Trial) -> str:
    core = _core_operators()
    by_verdict = {verdict: [name for name in results if results[name]["verdict"] == verdict] for verdict in VERDICTS}
    blocks = [
        "<!-- Written by scripts/opinfo.py. Change the source, and run `make opinfo`. -->",
        "# PyTorch operators",
        paragraph(f"""How `torch.compile(backend="stepwell")` treats the operators of torch
            {torch.__version__.partition("+")[0]}. [pytorch.md](pytorch.md) explains fallbacks."""),
        "## Core ATen",
        paragraph(f"""Of its {sum(map(len, core.values()))} operators, one with a **rule** is a composition of
            primitives, and a **decomposed** one is rewritten by torch into others."""),
        markdown_table(["Treatment", "Count", "Operators"], [[k, str(len(v)), as_code(v)] for k, v in core.items()]),
        "## OpInfo samples",
        paragraph(f"""Up to {trial.samples} of PyTorch's own samples for each operator, in {trial.dtype}, against eager.
            {summary([record["verdict"] for record in results.values()])} An operator is **untestable** if Dynamo
            cannot capture it whole, or if torch's own `aot_eager` backend disagrees with eager too."""),
    ]
    for verdict, names in by_verdict.items():
        blocks += [f"### {verdict.capitalize()}", paragraph(as_code(sorted(names)))] if names else []
    return "\n\n".join(blocks) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators to run (default: all)")
    parser.add_argument("--results", type=Path, default=Path("build/opinfo.jsonl"), help="default: %(default)s")
    parser.add_argument("--shard", default="1/1", help="run part I of N, as I/N; shards may share a results file")
    parser.add_argument("--samples", type=int, default=Trial.samples, help="for each operator (default: %(default)s)")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare the backward pass too")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--table", type=Path, help="write this page, once every operator has a verdict")
    options = parser.parse_args()
    trial = Trial(getattr(torch, options.dtype), options.samples, options.gradients, options.dynamic)
    known = operators(trial.dtype)
    if unknown := set(options.names) - set(known):
        parser.error(f"no OpInfo for {', '.join(sorted(unknown))} in {options.dtype}")
    part, parts = map(int, options.shard.split("/"))
    infos = {name: known[name] for name in (options.names or list(known))[part - 1 :: parts]}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    _run_all(options.results, infos, trial)
    results = read_results(options.results)
    if options.table and results.keys() == known.keys():
        options.table.write_text(table(results, trial))
    verdicts = [results[name]["verdict"] for name in infos]
    print(summary(verdicts))
    return any(verdict in FAILURES for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
