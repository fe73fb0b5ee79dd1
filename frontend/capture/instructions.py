"""What each operation of `bytecodes/versions.py` does to a frame. An operation that jumps returns its target place."""

import importlib.util
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ..bytecodes.program import RETURNED
from ..tracing import UNBOUND, UNUSED, Either
from . import calls, interpreter
from .boundary import constants
from .boundary.guards import ExternalValue
from .callees import polyfills
from .control import recursion
from .exceptions import Raised, refuse
from .frame import Frame
from .objects import attributes, iterators, operators
from .values import Cell, Dict, Error, Function, Method, Model, QuietErrors, Symbolic, is_a, type_of

if TYPE_CHECKING:
    from .context import Context

# Each operation has its own type of argument.
Operation = Callable[["Context", Frame, Any], int | None]
OPERATIONS: dict[str, Operation] = {}


def operation(function: Operation) -> Operation:
    OPERATIONS[function.__name__.strip("_")] = function
    return function


@operation
def _constant(cx: "Context", frame: Frame, value: Symbolic) -> None:
    frame.stack.append(value)


@operation
def _null(cx: "Context", frame: Frame, _: None) -> None:
    frame.stack.append(UNBOUND)


@operation
def _pop(cx: "Context", frame: Frame, _: None) -> None:
    frame.stack.pop()


@operation
def _copy(cx: "Context", frame: Frame, depth: int) -> None:
    frame.stack.append(frame.stack[-depth])


@operation
def _swap(cx: "Context", frame: Frame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


def _bound(cx: "Context", value: Symbolic, error: type[NameError]) -> Symbolic:
    if value is UNBOUND:
        cx.throw(error)
    return cx.trace(cx.graph.bound, value) if type(value) is Either else value


@operation
def _load(cx: "Context", frame: Frame, slot: int) -> None:
    frame.variables[slot] = _bound(cx, frame.variables[slot], UnboundLocalError)
    frame.stack.append(frame.variables[slot])


@operation
def _store(cx: "Context", frame: Frame, slot: int) -> None:
    _release(cx, frame, slot)
    frame.variables[slot] = frame.stack.pop()


def _release(cx: "Context", frame: Frame, slot: int) -> None:
    """A variable that Python filled before the segment may hold the last reference to its object."""
    if type(old := frame.variables[slot]) is ExternalValue and old.parent is None and frame is cx.frames[0]:
        cx.release(old.value)


@operation
def _delete(cx: "Context", frame: Frame, slot: int) -> None:
    _bound(cx, frame.variables[slot], UnboundLocalError)
    _release(cx, frame, slot)
    frame.variables[slot] = UNBOUND


@operation
def _take(cx: "Context", frame: Frame, slot: int) -> None:
    frame.stack.append(frame.variables[slot])
    frame.variables[slot] = UNBOUND


@operation
def _make_cell(cx: "Context", frame: Frame, slot: int) -> None:
    cell = cx.new(Cell(types.CellType))
    cell.fields[Cell.CONTENTS], frame.variables[slot] = frame.variables[slot], cell


@operation
def _load_cell(cx: "Context", frame: Frame, slot: int) -> None:
    error = UnboundLocalError if slot < frame.program.own_slots else NameError
    frame.stack.append(_bound(cx, cx.force_as(Cell, frame.variables[slot]).get(cx, Cell.CONTENTS), error))


@operation
def _store_cell(cx: "Context", frame: Frame, slot: int) -> None:
    cx.force_as(Cell, frame.variables[slot]).set(cx, Cell.CONTENTS, frame.stack.pop())


@operation
def _delete_cell(cx: "Context", frame: Frame, slot: int) -> None:
    _load_cell(cx, frame, slot)
    frame.stack[-1] = UNBOUND
    _store_cell(cx, frame, slot)


@operation
def _load_global(cx: "Context", frame: Frame, name: str) -> None:
    if (found := frame.function.globals.get(cx, name)) is UNBOUND:
        found = frame.function.builtins.get(cx, name)
    frame.stack.append(_bound(cx, found, NameError))


@operation
def _store_global(cx: "Context", frame: Frame, name: str) -> None:
    frame.function.globals.set(cx, name, frame.stack.pop())


@operation
def _delete_global(cx: "Context", frame: Frame, name: str) -> None:
    _bound(cx, frame.function.globals.get(cx, name), NameError)
    frame.function.globals.delete(cx, name)


@operation
def _import(cx: "Context", frame: Frame, name: str) -> None:
    level, wanted = cast("tuple[int, tuple[str, ...] | None]", frame.pop(2))
    modules = cx.force_as(Dict, ExternalValue.constant(sys.modules, "sys.modules"))
    if level and type(package := cx.force(frame.function.globals.get(cx, "__package__"))) is str and package:
        level, name = 0, constants.run_pure(cx, importlib.util.resolve_name, "." * level + name, package)
    module = UNBOUND if level else cx.force(modules.get(cx, name))
    if not is_a(module, types.ModuleType) or any(each not in vars(module) for each in wanted or ()):
        refuse(f"importing {name}")
    frame.stack.append(module if wanted else modules.get(cx, name.partition(".")[0]))


def _callee(function: Symbolic) -> Symbolic:
    return getattr(polyfills, function) if type(function) is str else function


@operation
def _apply(cx: "Context", frame: Frame, what: tuple[Symbolic, tuple[int, ...]]) -> None:
    function, order = what
    values = frame.pop(len(order))
    frame.stack.append(cx.apply(_callee(function), [values[position] for position in order], {}))


def _pop_callee(frame: Frame) -> list[Symbolic]:
    """The callable, and `self` if the call has one."""
    return [value for value in frame.pop(2) if value is not UNBOUND]


def _pop_call(
    cx: "Context", frame: Frame, shape: tuple[int, tuple[str, ...] | None]
) -> tuple[Symbolic, Sequence[Symbolic], Mapping[str, Symbolic]]:
    count, names = shape
    names = constants.constant(cx, frame.stack.pop()) if names is None else names
    values = frame.pop(count)
    callee, *args = *_pop_callee(frame), *values[: count - len(names)]
    return callee, args, dict(zip(names, values[count - len(names) :], strict=True))


@operation
def _call(cx: "Context", frame: Frame, shape: tuple[int, tuple[str, ...] | None]) -> None:
    _finish_call(cx, frame, *_pop_call(cx, frame, shape))


# These three are only in the rewritten code of a recursive function.


@operation
def _descend(cx: "Context", frame: Frame, shape: tuple[int, tuple[str, ...] | None]) -> None:
    outcome = recursion.descend(cx, frame, *calls.resolve(cx, *_pop_call(cx, frame, shape)))
    frame.stack[:] = [outcome]


@operation
def _leave_activation(cx: "Context", frame: Frame, _: None) -> int:
    return frame.target


@operation
def _end_activation(cx: "Context", frame: Frame, _: None) -> None:
    frame.stack.append((False, (UNUSED,) * len(frame.recursion.shape.varying), frame.stack.pop()))


@operation
def _call_unpacked(cx: "Context", frame: Frame, has_keywords: bool) -> None:
    keywords: Any = cx.force(frame.stack.pop()) if has_keywords else UNBOUND
    kwargs = {} if keywords is UNBOUND else keywords.entries(cx)
    args = iterators.drain(cx, frame.stack.pop())
    if any(type(name) is not str for name in kwargs):
        cx.throw(TypeError)
    _finish_call(cx, frame, _pop_callee(frame)[0], args, kwargs)


def _finish_call(
    cx: "Context", frame: Frame, callee: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> None:
    frame.callee, args, kwargs = calls.resolve(cx, callee, args, kwargs)
    frame.stack.append(cx.apply(frame.callee, args, kwargs))
    frame.callee = None


@operation
def _special(cx: "Context", frame: Frame, name: str) -> None:
    value = cx.force(frame.stack.pop())
    if type(value) is QuietErrors:
        frame.stack.append(cx.new(Method(types.MethodType, polyfills.do_nothing, value)))
    elif attributes.overridden(cx, type_of(value), name) is None:
        refuse(f"`with` on a {type_of(value).__name__}")
    else:
        frame.stack.append(attributes.special(cx, value, name))


@operation
def _build_tuple(cx: "Context", frame: Frame, count: int) -> None:
    frame.stack.append(tuple(frame.pop(count)))


@operation
def _build_string(cx: "Context", frame: Frame, count: int) -> None:
    frame.stack.append(constants.fold(cx, "".join, [tuple(frame.pop(count))], makes_text=True))


@operation
def _build_dict(cx: "Context", frame: Frame, count: int) -> None:
    values = frame.pop(2 * count)
    frame.stack.append(cx.new_dict({constants.key(cx, k): v for k, v in zip(values[::2], values[1::2], strict=True)}))


@operation
def _build_keyed_dict(cx: "Context", frame: Frame, count: int) -> None:
    *values, keys = frame.pop(count + 1)
    frame.stack.append(cx.new_dict(dict(zip(constants.constant(cx, keys), values, strict=True))))


@operation
def _add_to(cx: "Context", frame: Frame, how: tuple[int, Symbolic, int]) -> None:
    depth, function, count = how
    values = frame.pop(count)
    cx.call(_callee(function), frame.stack[-depth], *values)


@operation
def _unpack(cx: "Context", frame: Frame, counts: tuple[int, int | None]) -> None:
    before, after = counts
    value = frame.stack.pop()
    items = iterators.drain(cx, value, before) if after is None else iterators.drain(cx, value)
    if len(items) != before if after is None else len(items) < before + after:
        cx.throw(ValueError)
    if after is not None:
        items[before : len(items) - after] = [cx.new_list(items[before : len(items) - after])]
    frame.stack += reversed(items)


@operation
def _has_type_flag(cx: "Context", frame: Frame, flag: int) -> None:
    frame.stack.append(bool(cast(type, cx.call(type, frame.stack.pop())).__flags__ & flag))


@operation
def _make_function(cx: "Context", frame: Frame, _: None) -> None:
    code, outer = cx.force_as(types.CodeType, frame.stack.pop()), frame.function
    frame.stack.append(cx.new(Function(types.FunctionType, code, outer.globals, outer.builtins)))


@operation
def _function_part(cx: "Context", frame: Frame, name: str) -> None:
    value, function = frame.pop(2)
    if type(function) is not Function:
        refuse("a function definition that a graph break splits")
    function.parts[name] = cx.force(value)
    frame.stack.append(function)


@operation
def _jump(cx: "Context", frame: Frame, _: None) -> int:
    return frame.target


@operation
def _jump_if(cx: "Context", frame: Frame, when: tuple[bool, bool]) -> int | None:
    """With `keep`, the value stays on the stack if the jump is taken."""
    sense, keep = when
    value = frame.stack.pop()
    condition = operators.truth(cx, value)
    jump: interpreter.Start = frame.target, [value] * keep
    carry_on: interpreter.Start = frame.current + 1, []
    then, otherwise = (jump, carry_on) if sense else (carry_on, jump)
    if type(condition) is not bool:
        return interpreter.fork(cx, frame, condition, then, otherwise)
    place, pushed = then if condition else otherwise
    frame.stack += pushed
    return place


@operation
def _for_iter(cx: "Context", frame: Frame, _: None) -> int | None:
    if (item := iterators.advance(cx, frame.stack[-1], by_its_loop=True)) is iterators.DONE:
        frame.stack.pop()
        return frame.target
    frame.stack.append(item)
    return None


@operation
def _return(cx: "Context", frame: Frame, _: None) -> int:
    frame.variables[frame.program.result_slot] = frame.stack.pop()
    frame.stack.clear()
    return RETURNED


@operation
def _yield(cx: "Context", frame: Frame, _: None) -> None:
    if cx.regions and cx.regions[-1].frame is frame:
        refuse("a yield under a condition that is known only at run time")
    frame.is_suspended = True


@operation
def _send(cx: "Context", frame: Frame, keeps_iterator: bool) -> int | None:
    sent, iterator = cx.force(frame.stack.pop()), cx.force(frame.stack[-1])
    if sent is not None:
        refuse("sending a value through `yield from`")
    if (item := iterators.advance(cx, iterator)) is not iterators.DONE:
        frame.stack.append(item)
        return None
    if not is_a(iterator, iterators.Iterator):
        refuse(f"`yield from` on a {type_of(iterator).__name__}")
    frame.pop(not keeps_iterator)
    frame.stack.append(iterator.frame.result if type(iterator) is iterators.Generator else None)
    return frame.target


@operation
def _raise(cx: "Context", frame: Frame, count: int) -> None:
    error: Symbolic
    error, *cause = [cx.force(value) for value in frame.pop(count)] or [cx.handling]
    if is_a(error, type) and issubclass(error, BaseException):
        error = cx.call(error)
    if type(error) is not Error or not all(each is None or type(each) is Error for each in cause):
        refuse("raising an exception that was not created in the captured code")
    error.has_context |= bool(cause) or cx.handling is not None
    raise Raised(error)


@operation
def _begin_handling(cx: "Context", frame: Frame, _: None) -> None:
    frame.stack.insert(-1, cx.handling)
    cx.handling = cast(Error, frame.stack[-1])


@operation
def _end_handling(cx: "Context", frame: Frame, _: None) -> None:
    cx.handling = cast("Error | None", frame.stack.pop())


@operation
def _exit_with_error(cx: "Context", frame: Frame, width: int) -> None:
    """Call `__exit__`. Below the error lie the previous error, an offset, and `__exit__` in `width` stack slots."""
    error = cast(Error, frame.stack[-1])
    callee = [value for value in frame.stack[-3 - width : -3] if value is not UNBOUND]
    frame.stack.append(cx.call(*callee, error.cls, error, cx.new(Model(types.TracebackType))))


@operation
def _unsupported(cx: "Context", frame: Frame, name: str) -> None:
    refuse({"LOAD_BUILD_CLASS": "a class statement"}.get(name, f"the instruction {name}"))
