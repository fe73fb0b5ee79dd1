"""Limits on IR that comes from outside. MLIR's parser and our passes recurse, and would overflow the stack."""

import re

from mlir import ir

from .verifier import IRError

DEEPEST_NESTING = 128
DEEPEST_CALLS = 128
MAX_OPS = 1_000_000

# Strings, comments, arrows and comparisons hold no brackets.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|//.*|->|[<>]=|(?P<opens>[(\[{<])|(?P<closes>[)\]}>])')


def parse(text: str) -> ir.Module:
    """Raises `IRError` for text beyond the limits, without parsing it."""
    depth = ops = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token.lastgroup == "opens") - (token.lastgroup == "closes"))
        ops += token[0].startswith('"sw.')
        if depth > DEEPEST_NESTING:
            raise _at(token, f"brackets nest more than {DEEPEST_NESTING} deep")
        if ops > MAX_OPS:
            raise _at(token, f"the module has more than {MAX_OPS:,} sw ops")
    return ir.Module.parse(text)


def _at(token: re.Match[str], message: str) -> IRError:
    before = token.string[: token.start()]
    column = len(before.rpartition("\n")[2].encode()) + 1
    return IRError((ir.Location.file("-", before.count("\n") + 1, column), message))
