"""Generates an entry point's function: for each version its guards, the graph's call, and the rebuilding of results."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from ...runtime.errors import SideExit
from ...runtime.signals import call_before_handlers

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


@dataclass(frozen=True)
class VersionSource:
    """Generates statements that return if the version's guards hold, and otherwise fall through.

    `in_python` is the expression that runs the call in plain Python. `state` names the entry's state. A dispatcher that
    `is_driven` was called by the driver, and hands frames back to it.
    """

    segment: "Segment"
    number: int
    in_python: str
    state: Sequence[str]
    is_driven: bool

    def text(self, has_shortcut: bool = False) -> str:
        segment = self.segment
        lines = _checking(guard for guard in segment.guards if not (has_shortcut and guard.is_of_layout))
        if segment.graph is None:
            return _once([*lines, f"return {self.in_python}"])
        lines += [f"if not ({segment.memory_test}): return {self.in_python}"] * bool(segment.memory_test)
        lines += ["began = clock()"] * self._is_timed
        lines += ["errors = []"] * (segment.must_finish and not self.is_driven)
        if not segment.output_count and segment.graph.is_trivial:
            return _once([*lines, *self._end()])
        if not segment.holds_signals:
            return _once([*lines, *self._run(has_shortcut)])
        holding = ["try:", *_indented(["held.hold()", *self._run(has_shortcut)]), "finally: held.release()"]
        return _once([*lines, *holding])

    @property
    def _is_timed(self) -> bool:
        """Whether the graph's time makes up for breaks. See `Routine.seconds`."""
        return self.is_driven or self.segment.stop is not None or bool(self.segment.planned_exits)

    def _run(self, has_shortcut: bool) -> list[str]:
        segment = self.segment
        lines = ["try:", *_indented([*self._call(has_shortcut), f"taken = {SideExit.END}"])]
        lines += ["except SideExit as error:", "    site, reason, taken, made, interrupts = error.args"]
        lines += ["    errors += interrupts; del interrupts[:]"] * segment.must_finish
        if segment.exits_without_memory:
            lines.append("except MemoryError: site, reason, taken = routine.site, 'there is not enough memory', None")
        if segment.is_protected:
            # Ctrl-C, or a lack of memory. The driver raises it at the entry.
            lines.append("except BaseException as error: errors[:] = [error]; return")
        elif self.is_driven and segment.has_loop_without_exit:
            lines.append("except BaseException: frames[-1].state = None; raise")
        # The program's exception handlers must not run inside our `except` clauses.
        lines += [f"if taken == {SideExit.END}:", *_indented([_unpacking(segment.output_count), *self._end()])]
        for code in dict.fromkeys(segment.exits.values()):
            numbers = [number for number, each in segment.exits.items() if each == code]
            frames = f"session.after_exit({code.frames}, site, reason, {code.comeback}, errors)"
            leaving = [_unpacking(code.output_count), *self._leave(code.lines, frames, code.output_count)]
            lines += [f"if taken in {numbers}:", *_indented(leaving)]
        lines += ["held.release()"] * segment.holds_signals
        return [*lines, f"made = {self.in_python}", "session.count_exit(site, reason)", "return made"]

    def _call(self, has_shortcut: bool) -> list[str]:
        segment = self.segment

        def call(function: str) -> str:
            # Under a frame evaluation hook, such as Dynamo's, handlers run even after the call of a Python function.
            if segment.must_finish:
                return call_before_handlers("made", function, segment.inputs)
            return f"made = {function}({', '.join(segment.inputs)})"

        if not has_shortcut:
            return [call(f"graph{self.number}")]
        slow_path = [*_checking(guard for guard in segment.guards if guard.is_of_layout), call(f"graph{self.number}")]
        return [call(f"shortcut{self.number}"), "if made is None:", *_indented(slow_path)]

    def _end(self) -> list[str]:
        segment = self.segment
        if segment.stop is not None:
            frame = f"Paused(fn, {segment.place}, [*{segment.result}], stop{self.number})"
            return self._leave(segment.lines, f"[{frame}]", segment.output_count)
        lines = [*["frames[-1].state = None"] * self.is_driven, *self._finishing(segment.lines)]
        return [*lines, *["if errors: raise errors.pop()"] * segment.must_finish, f"return {segment.result}"]

    def _leave(self, rebuilding: Sequence[str], frames: str, output_count: int) -> list[str]:
        """Hand `frames` to the driver."""
        lines = self._finishing([*rebuilding, f"made = {frames}"])
        if self.is_driven:
            return [*lines, "frames[-1:] = made", "return"]
        # Python runs the rest while this frame waits, and only the program's frames may keep objects alive.
        temporaries = re.findall(r"^t\d+", "\n".join(rebuilding), re.MULTILINE)
        fetched = [guard.target for guard in self.segment.guards if guard.target not in ("", "held")]
        lines.append(" = ".join([*self.state, *fetched, *temporaries, *(f"o{k}" for k in range(output_count)), "None"]))
        if not self.segment.must_finish:
            return [*lines, "return drive(made, [])"]
        retry = ["if not (made and raised_by_signal_handler(error)): raise", "errors[:] = [error]"]
        driving = ["try: return drive(made, errors)", "except BaseException as error:", *_indented(retry)]
        return [*lines, _once(driving)]

    def _finishing(self, statements: Sequence[str]) -> list[str]:
        """Run `statements` to their end even if a signal handler raises, whose error then goes to `errors`.

        The one that was interrupted is run again, so any call in it must have no effect but a plain store.
        """
        timing = ["routine.seconds += clock() - began"] * self._is_timed
        statements = [*timing, *statements, *["held.release()"] * self.segment.holds_signals]
        if not (statements and self.segment.must_finish):
            return [*statements]
        steps = [f"if done == {k}:\n    {statement}\n    done = {k + 1}" for k, statement in enumerate(statements)]
        retry = ["if not raised_by_signal_handler(error): raise", "errors[:] = [error]"]
        return [
            "done = 0",
            _once(["try:", *_indented([*steps, "break"]), "except BaseException as error:", *_indented(retry)]),
        ]


def _unpacking(count: int) -> str:
    return f"[{', '.join(f'o{k}' for k in range(count))}] = made"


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
