"""Crash reproducers, in `mlir-opt`'s format: a module, and then its pipeline as an external resource."""

import re
from dataclasses import replace

from mlir import ir

from .diagnostics import Source

_SAVED = re.compile(r'external_resources:\s*\{\s*mlir_reproducer:\s*\{\s*pipeline:\s*("(?:[^"\\]|\\.)*")[^}]*\}\s*\}')


def with_pipeline(module: str, pipeline: str) -> str:
    settings = f"pipeline: {ir.StringAttr.get(pipeline)}, disable_threading: true, verify_each: true"
    return f"{module}\n{{-#\n  external_resources: {{ mlir_reproducer: {{ {settings} }} }}\n#-}}\n"


def without_pipeline(source: Source) -> tuple[Source, str]:
    """Takes out the saved pipeline, of which MLIR's parser would warn. It is "" if there is none."""
    if (found := _SAVED.search(source.text)) is None:
        return source, ""
    with ir.Context():
        pipeline = ir.Attribute.parse(found[1]).value
    return replace(source, text=source.text.replace(found[0], "external_resources: {}")), pipeline
