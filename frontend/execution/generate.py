"""Generates an entry point's function: for each version its guards, the graph's call, and the rebuilding of results."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..capture.attempts import Segment
    from ..capture.boundary.guards import Guard

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def parameter_count(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()


def names(count: int) -> list[str]:
    return [f"a{slot}" for slot in range(count)]


def plain_call(code: CodeType) -> str:
    """Source that calls `fn` with its parameters' values."""
    given, keywords_end = names(parameter_count(code)), code.co_argcount + code.co_kwonlyargcount
    keywords = (f"{code.co_varnames[slot]!r}: a{slot}" for slot in range(code.co_argcount, keywords_end))
    parts = [*given[: code.co_argcount], *[f"*a{keywords_end}"] * bool(code.co_flags & inspect.CO_VARARGS)]
    parts += [f"**{{{', '.join(keywords)}}}"] * bool(code.co_kwonlyargcount)
    parts += [f"**a{len(given) - 1}"] * bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return f"fn({', '.join(parts)})"


def default_lines(function: FunctionType) -> Iterable[str]:
    """Defaults are fetched on each call, since they can be replaced."""
    code = function.__code__
    for back in range(1, min(len(function.__defaults__ or ()), code.co_argcount) + 1):
        yield f"if a{code.co_argcount - back} is OMITTED: a{code.co_argcount - back} = fn.__defaults__[-{back}]"
    for slot in range(code.co_argcount, code.co_argcount + code.co_kwonlyargcount):
        if (name := code.co_varnames[slot]) in (function.__kwdefaults__ or ()):
            yield f"if a{slot} is OMITTED: a{slot} = fn.__kwdefaults__[{name!r}]"


def _checking(guards: Iterable["Guard"]) -> list[str]:
    checks = [f"{g.target} = {g.source}" if g.target else f"if not ({g.source}): break" for g in guards]
    # A signal handler's error has a frame of its own, which few failing guards do.
    failing = ["if error.__traceback__.tb_next and raised_by_signal_handler(error): raise", "break"]
    return ["try:", *_indented(checks or ["pass"]), "except Exception as error:", *_indented(failing)]


def version_source(
    segment: "Segment", number: int, in_python: str, ending: str, held: Sequence[str], has_shortcut: bool = False
) -> str:
    """Statements that return if the version's guards hold, and otherwise fall through.

    `ending` is the expression to return at a graph break, which may use `state` and `began`, the time at which the
    guards passed. `in_python` is the expression that runs the call in plain Python. `held` names the entry's arguments.
    """
    lines = _checking(guard for guard in segment.guards if not (has_shortcut and guard.is_of_layout))
    if segment.graph is None:
        return _once([*lines, f"return {in_python}"])
    outputs = "".join(f"o{k}, " for k in range(segment.output_count))
    finish = [*segment.lines, f"return {segment.result}"]
    if segment.stop is not None:
        # Python runs the rest while this frame waits, and only the state may keep objects alive.
        temporaries = re.findall(r"^t\d+", "\n".join(segment.lines), re.MULTILINE)
        fetched = [guard.target for guard in segment.guards if guard.target]
        released = " = ".join([*held, *fetched, *temporaries, *outputs.split(", ")[:-1], "made", "None"])
        lines.append("began = clock()")
        finish[-1:] = [f"state = [*{segment.result}]", released, f"return {ending}"]
    if not outputs and segment.graph.is_trivial:
        return _once([*lines, *finish])
    inputs = ", ".join(segment.inputs)
    call = [f"[{outputs}] = graph{number}({inputs})"]
    if has_shortcut:
        slow_path = [
            *_checking(guard for guard in segment.guards if guard.is_of_layout),
            f"made = graph{number}({inputs})",
        ]
        call = [f"if (made := shortcut{number}({inputs})) is None:", *_indented(slow_path), f"[{outputs}] = made"]
    lines += ["try:", *_indented(call), "except SideExit as error: site, reason, taken, values, errors = error.args"]
    # The program's exception handlers must not run inside our `except` clauses.
    ends = []
    if segment.exits_without_memory:
        lines.append(
            "except MemoryError: site, reason, taken, errors = routine.site, 'there is not enough memory', None, []"
        )
    for code in dict.fromkeys(segment.exits.values()):
        numbers = [number for number, each in segment.exits.items() if each == code]
        rebuilding = [f"[{', '.join(f'o{k}' for k in range(code.output_count))}] = values", *code.lines]
        resuming = f"with side_exit(site, reason, errors): return resume({code.frames}, errors)"
        ends += [f"if taken in {numbers}:", *_indented([*rebuilding, resuming])]
    if segment.is_protected:
        # Ctrl-C, or a lack of memory.
        lines.append("except BaseException as error: taken, errors = -1, [error]")
        ends.append(f"if taken == -1: return resume([(fn, place, [{', '.join(held)}])], errors)")
    ends.append(f"with side_exit(site, reason, errors): return {in_python}")
    return _once([*lines, "else:", *_indented(finish), *ends])


def _indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _once(lines: Iterable[str]) -> str:
    return "\n".join(["while True:", *_indented(lines)])


def function_code(parameters: Sequence[str], body: Iterable[str], like: CodeType) -> CodeType:
    source = "\n".join([f"def entry({', '.join(parameters)}):", *_indented(body)])
    code = next(each for each in compile(source, "<stepwell>", "exec").co_consts if isinstance(each, CodeType))
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)


def with_signature(code: CodeType, like: CodeType, leading: int) -> CodeType:
    """Make `code`'s parameters, after `leading` positional ones, bind as those of `like` do."""
    end = leading + parameter_count(like)
    # A dot keeps our variables' names apart from the user's.
    ours = [f".{name}" for name in code.co_varnames]
    return code.replace(
        co_varnames=(*ours[:leading], *like.co_varnames[: end - leading], *ours[end:]),
        co_argcount=leading + like.co_argcount,
        co_posonlyargcount=leading + like.co_posonlyargcount,
        co_kwonlyargcount=like.co_kwonlyargcount,
        co_flags=code.co_flags | like.co_flags & _STARRED,
    )


def first_failure(segment: "Segment", namespace: dict[str, Any]) -> "Guard | None":
    """The first guard that fails, or None. Guards are evaluated one at a time, and assign to `namespace`."""
    for guard in segment.guards:
        try:
            value = eval(guard.source, namespace)
        except Exception:
            return guard
        if guard.target:
            namespace[guard.target] = value
        elif not value:
            return guard
    return None
