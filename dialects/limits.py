"""Limits on IR that is read from a file. MLIR's parser and our passes recurse, so deep nesting overflows the stack."""

import re

from mlir import ir

from .verifier import IRError

_MAX_BRACKET_DEPTH = 128
MAX_CALL_DEPTH = 128
MAX_OPS = 1_000_000

# Strings, comments, `->`, `<=` and `>=` are matched first, so that no character in them counts as a bracket.
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|//.*|->|[<>]=|(?P<opens>[(\[{<])|(?P<closes>[)\]}>])')


def parse(text: str | bytes) -> ir.Module:
    """Parses bytecode, or text unless it exceeds a limit: then raises `IRError` before MLIR sees it."""
    if isinstance(text, bytes):
        return ir.Module.parse(text)
    depth = ops = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token.lastgroup == "opens") - (token.lastgroup == "closes"))
        ops += token[0].startswith('"sw.')
        if depth > _MAX_BRACKET_DEPTH:
            raise _error_at(token, f"brackets nest more than {_MAX_BRACKET_DEPTH} deep")
        if ops > MAX_OPS:
            raise _error_at(token, f"the module has more than {MAX_OPS:,} sw ops")
    return ir.Module.parse(text)


def _error_at(token: re.Match[str], message: str) -> IRError:
    before = token.string[: token.start()]
    column = len(before.rpartition("\n")[2].encode()) + 1
    return IRError((ir.Location.file("-", before.count("\n") + 1, column), message))
