"""Integer expressions such as `2*x0.shape[1] + 1`. Their text is never executed: code is generated from the checked
AST.

A variable is an input `x0`, with `.shape[1]` or `.strides[1]` if it is an array, or a result `r0` of the native call.
"""

import ast
import re
from collections.abc import Callable

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_VARIABLE = re.compile(r"r[0-9]+|x[0-9]+(\.(shape|strides)\[[0-9]+\])?")


def translate(text: str, atom: Callable[[int | str], str], operation: Callable[[str, str, str], str]) -> str:
    """Validate `text` and render it through `atom(number or variable)` and `operation(name, a, b)`.

    The operations are `+ - * // % min max`.
    """

    def visit(node: ast.expr) -> str:
        match node:
            case ast.Constant(value=int(number)) if type(number) is int:
                return atom(number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))) if type(number) is int:
                return atom(-number)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return operation(_OPERATORS[type(node.op)], visit(node.left), visit(node.right))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[a, b], keywords=[]):
                return operation(name, visit(a), visit(b))
        if not _VARIABLE.fullmatch(variable := ast.unparse(node)):
            raise ValueError(f"{text!r:.80} is not a size")
        return atom(variable)

    if text.isascii() and text.isdecimal():
        return atom(int(text))
    try:
        return visit(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{text!r:.80} is not a size") from None


def in_python(text: str) -> str:
    return translate(text, str, lambda name, a, b: f"{name}({a}, {b})" if name.isalpha() else f"({a} {name} {b})")


def variables(text: str) -> set[str]:
    found: set[int | str] = set()

    def collect(atom: int | str) -> str:
        found.add(atom)
        return ""

    translate(text, collect, lambda *_: "")
    return {atom for atom in found if isinstance(atom, str)}
