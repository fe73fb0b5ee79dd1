"""`stepwell inspect`: describes a saved program, and runs none of it."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ..frontend.export.interface import dotted, results_of, spelled_type, whole_view
from ..runtime import artifact


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, help="a .swp file")
    parser.add_argument("--ir", action="store_true", help="print its sw IR instead")
    parser.set_defaults(run=inspect)


def inspect(options: argparse.Namespace) -> None:
    contents = artifact.read(options.program)
    with artifact.blaming(options.program):
        lines = contents.ir.splitlines() if options.ir else [*_description(contents)]
    for line in lines:
        # Names come from the file, so escape any terminal control characters in them.
        print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line))


def _description(contents: artifact.Artifact) -> Iterator[str]:
    manifest, best = contents.manifest, contents.best_code()
    signature, results = manifest.signature, results_of(manifest)
    names = [*dotted(each.path for each in signature.inputs), *contents.weights]
    types = [spelled_type(manifest, whole_view(manifest, f"x{number}")) for number in range(len(names))]
    for number, each in enumerate(signature.inputs):
        types[number] = str(each.dtype) if each.shape is None else types[number]
    inputs = [f"{name}: {types[k]}{', written' * (k in manifest.plan.written)}" for k, name in enumerate(names)]
    result_names = dotted(path for path, _ in results)
    sections = {
        "dimensions": [*map(str, dict.fromkeys(axis.dimension for _, _, axis in signature.dynamic_axes()))],
        "inputs": inputs[: len(signature.inputs)],
        "results": [f"{name}: {spelled_type(manifest, r)}" for name, (_, r) in zip(result_names, results, strict=True)],
        "weights": inputs[len(signature.inputs) :],
        "backend": [manifest.backend] * (manifest.backend != "cpu"),
        "code": [
            f"{code.target}: {len(contents.members[code.object])} bytes{', used on this machine' * (code is best)}"
            for code in manifest.code
        ],
    }
    yield f"{manifest.name}({', '.join(signature.names)})"
    for title, lines in sections.items():
        yield from [f"{title}:", *(f"  {line}" for line in lines)] if lines else []
