"""`stepwell run`: calls a saved program on arrays from files."""

import argparse
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..frontend.export.api import load
from ..frontend.export.interface import dotted, leaf_paths
from ..frontend.export.trees import registered
from ..runtime.artifact import replacing
from ..runtime.structure import Matcher, build, leaf_numbers


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, help="a .swp file")
    parser.add_argument("inputs", nargs="*", metavar="input", help=".npy files in order, NAME=FILE.npy, or .npz files")
    parser.add_argument("-o", "--output", type=Path, help="a .npy or .npz file; by default the results are printed")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    program, output = load(options.program), options.output
    signature = program.signature
    names, paths = dotted(each.path for each in signature.inputs), leaf_paths(signature.result, "result")
    written = [number for number in program.written if number < len(names)]
    result_names = dotted([*(path for path, _ in paths), *(names[number] for number in written)])
    if output is not None and output.suffix != ".npz" and (output.suffix != ".npy" or len(result_names) != 1):
        raise ValueError(f"the output must be a .npz file{' or a .npy file' * (len(result_names) == 1)}, not {output}")
    given = _inputs(options.inputs, names)
    inputs = [
        given[name][()] if each.shape is None else given[name]
        for name, each in zip(names, signature.inputs, strict=True)
    ]
    arguments = [build(node, inputs, registered) for node in signature.arguments]
    keywords = dict(zip(signature.names[signature.positional :], arguments[signature.positional :], strict=True))
    leaves: list[Any] = [None] * (max(leaf_numbers(signature.result), default=-1) + 1)
    Matcher(registered).match(signature.result, program(*arguments[: signature.positional], **keywords), "", leaves)
    values = [*(leaves[number] for _, number in paths), *(inputs[number] for number in written)]
    _report(dict(zip(result_names, values, strict=True)), output)


def _arrays(text: str, names: Sequence[str]) -> Iterator[tuple[str | None, np.ndarray]]:
    name, _, file = text.partition("=")
    is_named = name in names and bool(file)
    try:
        contents = np.load(file if is_named else text, allow_pickle=False)
        if isinstance(contents, np.ndarray):
            yield name if is_named else None, contents
        else:
            with contents:
                yield from contents.items()
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{text} is not a .npy or .npz file of numbers") from None


def _inputs(texts: Sequence[str], names: Sequence[str]) -> dict[str, np.ndarray]:
    arrays = [pair for text in texts for pair in _arrays(text, names)]
    named = [name for name, _ in arrays if name is not None]
    rest = iter(name for name in names if name not in named)
    labels = [next(rest, "one more") if name is None else name for name, _ in arrays]
    if sorted(labels) != sorted(names):
        raise ValueError(f"the program takes {', '.join(names) or 'nothing'}, but got {', '.join(labels) or 'nothing'}")
    return {label: array for label, (_, array) in zip(labels, arrays, strict=True)}


def _report(results: dict[str, Any], output: Path | None) -> None:
    if output is None:
        for name, value in results.items():
            print(f"{name if name.isprintable() else ascii(name)} = {value!r}")
        return
    with replacing(output) as file:
        if output.suffix == ".npy":
            [value] = results.values()
            np.save(file, value, allow_pickle=False)
            return
        # Not `np.savez`, which takes the names as keywords, where they could clash with its own parameters.
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
