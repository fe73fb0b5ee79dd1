"""Cuts a failing program down. It works on the source, so it serves for crashes, which Hypothesis cannot shrink."""

import ast
import re
from dataclasses import replace


def reduced(program, still_fails):
    for simpler in (*({"calls": (call,)} for call in program.calls), {"dynamic": False}):
        if still_fails(candidate := replace(program, **simpler)):
            program = candidate
    # Edits that failed are not tried again, which takes one pass where a fixed point would take several.
    skipped = 0
    while (source := _edited(program.function, skipped)) is not None:
        if _parses(source) and still_fails(candidate := replace(program, function=source)):
            program = candidate
        else:
            skipped += 1
    return program


def _parses(source):
    try:
        compile(source, "<candidate>", "exec")
    except SyntaxError:
        return False
    return True


def _edited(source, number):
    """`source` after its edit of that number, or None if there are fewer."""
    tree = ast.parse(source)
    for count, (items, place, replacement) in enumerate(_edits(tree.body[0])):
        if count == number:
            items[place] = replacement
            return ast.unparse(tree)
    return None


def _edits(function):
    """Statements first, and the last of them first, since nothing depends on it."""
    nodes = list(ast.walk(function))
    for body in (getattr(node, field, None) for node in nodes for field in ("body", "orelse")):
        for place in reversed(range(len(body))) if isinstance(body, list) else ():
            yield body, slice(place, place + 1), []
            if inner := getattr(body[place], "body", None):
                yield body, slice(place, place + 1), inner
    for node in nodes:
        for field in ("value", "left", "right", "test"):
            for part in _parts(getattr(node, field, None)):
                yield vars(node), field, part
        for place, argument in enumerate(node.args if isinstance(node, ast.Call) else ()):
            for part in _parts(argument) if not isinstance(argument, ast.Tuple) else ():
                yield node.args, place, part


def _parts(node):
    """The operands that could stand in for an expression."""
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Tuple() | ast.BoolOp():
            return getattr(node, "elts", None) or getattr(node, "values", [])
        case ast.Call(func=ast.Attribute(value=owner)) if not re.fullmatch(r"np[.\w]*", ast.unparse(owner)):
            return [owner]
        case ast.Call():
            return [argument for argument in node.args if not isinstance(argument, ast.Constant)]
        case ast.Subscript(value=owner) if not isinstance(owner, ast.Attribute):
            return [owner]
        case ast.UnaryOp():
            return [node.operand]
    return []
