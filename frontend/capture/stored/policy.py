"""Decides which containers are stored, and creates them.

A container starts as an ordinary model, whose items capture tracks one by one. An operation that this cannot express
asks for it to be stored, and capture starts again. If that fails too, it is ordinary for good.
"""

import bisect
import collections
import functools
import heapq
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard, cast

from ...tracing import Array, Number, sizes
from ...tracing.string import may_be_string
from ..boundary import inputs
from ..boundary.guards import ExternalValue
from ..callees.registry import handles
from ..exceptions import Retry, refuse
from ..frame import Frame
from ..hints import Hints
from ..objects import dynamic_index, iterators, temporaries
from ..values import MAX_ITEMS, Dict, Instance, List, Method, Model, Range, Set, Symbolic, is_a, is_tuple, items_of
from . import heaps, lists, restoring, tables
from .forms import Codec

if TYPE_CHECKING:
    from ..context import Context

# Loops with up to this many iterations in all are better unrolled.
_MAX_UNROLLED_CHANGES = 32
# A shorter list from outside is read item by item, under guards.
MIN_VIEWED_ITEMS = 17


def is_stored(value: object, kind: type = lists.Container) -> "TypeGuard[Instance]":
    return type(value) is Instance and issubclass(value.cls, kind)


def field(value: Instance, name: str) -> Any:
    assert value.attributes is not None
    found = value.attributes.fields.get(name)
    return found.value if type(found) is ExternalValue and found.fixed else found


def codec_of(value: object) -> Codec | None:
    return field(value, "_codec") if is_stored(value, lists.Container | lists.Cursor) else None  # type: ignore[arg-type]


def method(cx: "Context", value: Instance, name: str, *args: Symbolic, **kwargs: Symbolic) -> Symbolic:
    return cx.apply(getattr(value.cls, name), (value, *args), kwargs)


def want(cx: "Context", value: Symbolic, codec: Codec | None = None) -> None:
    """Restart with this container stored, if that is possible and has not been tried."""
    is_own = type(value) in (List, Dict, Set) and cast(Model, value).source is None
    if is_own and (place := cast(Model, value).birthplace) is not None and not place[0]:
        _want_at(cx, place, codec)


def want_all(cx: "Context", values: Iterable[Symbolic]) -> None:
    restarts = False
    for value in values:
        try:
            want(cx, value)
        except Retry:
            restarts = True
    if restarts:
        raise Retry


def _want_at(cx: "Context", place: Any, codec: Codec | None = None) -> None:
    if cx.is_outdated:
        raise Retry
    if place not in cx.hints.stored and cx.graph.can_hand_over and not any(frame.is_stored for frame in cx.frames[-1:]):
        hints = cx.hints
        hints.stored[place] = codec or Codec()
        hints.written = {
            loop: (*(each for each in fields if each[0] != place),) for loop, fields in hints.written.items()
        }
        hints.recreated.clear()
        raise Retry


def is_changed_often(cx: "Context", value: Model) -> bool:
    """Whether a change here is not one of a few unconditional ones, which unrolling serves better."""
    regions = [region for region in cx.regions if region.opened > value.born]
    return math.prod(region.trip_count or math.inf for region in regions) > _MAX_UNROLLED_CHANGES


def want_if_changed_often(cx: "Context", value: Model) -> None:
    if is_changed_often(cx, value):
        want(cx, value)


def is_run_time_key(cx: "Context", key: Symbolic) -> bool:
    if is_tuple(key := cx.force(key)):
        return any(is_run_time_key(cx, part) for part in items_of(key))
    is_float = type(key) is Number and key.python_type is float
    return is_float or may_be_string(key) or dynamic_index.is_needed(cx, key)


def _restart(hints: Hints) -> NoReturn:
    # What each loop carries must be discovered again.
    hints.written.clear()
    hints.recreated.clear()
    raise Retry


def _forget(hints: Hints, codec: Codec) -> None:
    root = codec.root or codec
    hints.stored = {
        place: None if each and (each.root or each) is root else each for place, each in hints.stored.items()
    }


def give_up(cx: "Context", codec: Codec) -> NoReturn:
    _forget(cx.hints, codec)
    _restart(cx.hints)


def give_up_operands(cx: "Context", hints: Hints) -> bool:
    """After a failure, make the containers that the failing instruction was given ordinary, if there are any."""
    frames = [frame for frame in cx.frames if not frame.is_library][-1:] + [f for f in cx.frames if f.is_stored][:1]
    operands = [value for frame in frames for value in (frame.variables[:1] if frame.is_stored else frame.operands)]
    parts = [value.receiver if type(value) is Method else value for value in operands]
    parts += [part.cursor for value in operands for part in iterators.chain(value) if type(part) is iterators.Open]
    before = dict(hints.stored)
    codecs = [*map(codec_of, parts)]
    memories = (memory for value in parts if type(value) is Array for memory in value.storage.possible_memories())
    if any(memory.is_copied_to_list for memory in memories):
        codecs += [codec for codec in hints.stored.values() if codec and codec.with_arrays]
    for codec in filter(None, codecs):
        _forget(hints, codec)
    if hints.stored == before:
        return False
    hints.written.clear()
    hints.recreated.clear()
    return True


def _replace(hints: Hints, old: Codec, new: Codec) -> NoReturn:
    hints.stored = {place: new if each is old else each for place, each in hints.stored.items()}
    raise Retry


def unify(cx: "Context", a: Symbolic, b: Symbolic) -> None:
    """Call when control flow must merge two containers. If one is stored, the other must be stored in the same way."""
    ours, theirs = codec_of(a), codec_of(b)
    if ours is not None and theirs is not None and ours is not theirs and ours.root is theirs.root is None:
        _replace(cx.hints, theirs, ours)
    if (ours is None) != (theirs is None) and (codec := cast(Codec, ours or theirs)).root is None:
        want(cx, b if theirs is None else a, codec)
        if type(b if theirs is None else a) in (List, Dict, Set):
            give_up(cx, codec)


def _place(cx: "Context", cls: type) -> Any:
    return "", cls, *cx.position


def wanted_here(cx: "Context", cls: type) -> Codec | None:
    """The codec for the container that the current instruction makes, if that is to be stored."""
    return cx.hints.stored.get(_place(cx, cls))


def _empty(cx: "Context", cls: type, codec: Codec) -> Instance:
    if cls is list:
        return cast(Instance, cx.call(lists.StoredList, codec, cx.call(lists.new_pool, codec)))
    return cast(Instance, cx.call(tables.StoredDict if cls is dict else tables.StoredSet, codec))


def created(cx: "Context", cls: type, items: Symbolic, ordinary: Callable[[], Symbolic]) -> Symbolic:
    """`cls(items)`, where `ordinary` makes it if it need not be stored."""
    if (codec := wanted_here(cx, cls)) is None:
        if has_run_time_items(cx, cls, items := cx.force(items)):
            _want_at(cx, _place(cx, cls))
        return ordinary()
    method(cx, made := _empty(cx, cls, codec), "extend" if cls is list else "update", items)
    return made


def has_run_time_items(cx: "Context", cls: type, items: Symbolic) -> bool:
    if type(items) is tuple:
        return cls is set and is_run_time_key(cx, items)
    if type(items) is Array and items.ndim == 1:
        return cls is set or not sizes.is_backed(items.extents[0]) or sizes.estimate(items.extents[0]) > 256
    if type(items) is Range:
        return any(dynamic_index.is_needed(cx, bound) for bound in (items.start, items.stop))
    return is_stored(items) or may_be_string(items) or (type(items) is range and len(items) > MAX_ITEMS)


def repeated(cx: "Context", items: Sequence[Symbolic], count: Symbolic) -> Symbolic:
    """`[*items] * count` if that list is to be stored, and otherwise None."""
    if (codec := wanted_here(cx, list)) is not None:
        method(cx, made := _empty(cx, list, codec), "_repeat", tuple(items), count)
        return made
    size = (sizes.hint(count.polynomial) if type(count) is Number else count) if is_a(count, (Number, int)) else None
    if size is None or size * len(items) > MAX_ITEMS:
        _want_at(cx, _place(cx, list))
    return None


def store_result(cx: "Context", frame: Frame) -> None:
    """Call after an instruction. Replaces a container that it has made, if that is to be stored."""
    made = frame.stack[-1] if frame.stack else None
    if type(made) not in (List, Dict, Set) or (made := cast("List | Dict | Set", made)).source is not None:
        return
    if made.birthplace == _place(cx, made.cls) and (codec := wanted_here(cx, made.cls)) is not None:
        frame.stack.pop()
        stored = _empty(cx, made.cls, codec)
        if isinstance(made, Dict):
            method(cx, stored, "update", tuple(made.entries(cx).items()))
        else:
            is_list = isinstance(made, List)
            method(
                cx,
                stored,
                "extend" if is_list else "update",
                made.items(cx) if isinstance(made, List) else frozenset(made.real),
            )
        frame.stack.append(stored)


def sorted_copy(cx: "Context", items: Symbolic, options: Mapping[str, Symbolic]) -> Symbolic:
    """`sorted(items, **options)` if that is a stored list, and otherwise None."""
    if has_run_time_items(cx, list, items):
        _want_at(cx, _place(cx, list))
    if wanted_here(cx, list) is None:
        return None
    if is_stored(items, tables.StoredSet) and "key" not in options:
        items = method(cx, items, "_cursor", "unordered")
    made = created(cx, list, items, lambda: None)
    cx.apply(lists.StoredList.sort, [made], options)
    return made


def move_into(cx: "Context", codec: Codec, pool: Any, items: Any) -> Symbolic:
    """The number of the list `items` in `pool`. Unless it is there already, the program must be done with it."""
    if is_stored(items, lists.PooledList):
        return field(items, "_number") if field(items, "_owner") is pool else give_up(cx, codec)
    holder: Any = items.attributes if is_stored(items) else items
    is_outside = items.source is not None or is_stored(items, lists.ListView)
    if pool is None or is_outside or holder.is_frozen or temporaries.references(cx, items):
        give_up(cx, codec)
    if (own := codec_of(items)) is not None and own.root is None and own is not (codec.root or codec):
        _replace(cx.hints, own, field(pool, "_codec"))
    if type(items) is List:
        cx.require_known_items(items)
    number = method(cx, pool, "_add", items)
    holder.is_frozen = True
    return number


def view_of(cx: "Context", items: Symbolic) -> Any:
    """A stored view of `items` if that is a long list from outside that the program has not changed, or else None."""
    source = items.source if type(items) is List and not items.fields else None
    if source is None or len(source.value) < MIN_VIEWED_ITEMS or not cx.graph.can_hand_over:
        return None
    if source.key not in cx.hints.stored:
        forms = restoring.form_of(source.value)
        cx.hints.stored[source.key] = forms and Codec(form=forms[0])
        if (codec := cx.hints.stored[source.key]) is not None and forms is not None:
            codec.part("inner").form = forms[1]
    if (codec := cx.hints.stored[source.key]) is None:
        return None
    try:
        arrays = source.through(_encoder(codec.form, codec.part("inner").form), source.label)
    except (TypeError, ValueError, OverflowError):
        give_up(cx, codec)
    own, *inner = (inputs.rows(cx, arrays.item(k, source.label)) for k in range(len(arrays.value)))
    cx.viewed[codec] = source
    return cx.call(lists.ListView, codec, cx.call(lists.PoolView, codec.part("inner"), *inner) if inner else None, own)


@functools.lru_cache(maxsize=256)
def _encoder(form: Any, inner: Any) -> Callable[[Any], object]:
    return functools.partial(restoring.rows_of, form, inner)


def _always_stored(cx: "Context", cls: type, implementation: type, *args: Symbolic) -> Instance:
    """These classes have no ordinary model. Without a loop, Python is faster than compiling their methods."""
    has_loops = any(frame.program.loops for frame in cx.frames)
    codec = cx.hints.stored.setdefault(_place(cx, cls), Codec()) if has_loops and cx.graph.can_hand_over else None
    return (
        refuse(f"creating a {cls.__name__}") if codec is None else cast(Instance, cx.call(implementation, codec, *args))
    )


@handles(collections.deque)
def _deque(cx: "Context", iterable: Symbolic = (), maxlen: Symbolic = None) -> Symbolic:
    limit = None if cx.force(maxlen) is None else cx.call(operator.index, maxlen)
    method(cx, made := _always_stored(cx, collections.deque, lists.StoredDeque, limit), "extend", iterable)
    return made


@handles(collections.defaultdict)
def _defaultdict(cx: "Context", factory: Symbolic = None, /) -> Symbolic:
    if cx.force(factory) is not None and not cx.call(callable, factory):
        cx.throw(TypeError)
    return _always_stored(cx, collections.defaultdict, tables.StoredDefaultDict, factory)


@handles(collections.Counter)
def _counter(cx: "Context", items: Symbolic = (), /) -> Symbolic:
    method(cx, made := _always_stored(cx, collections.Counter, tables.StoredCounter), "update", items)
    return made


def _on_heap(function: Callable[..., object], cx: "Context", heap: Symbolic, /, *args: Symbolic) -> Symbolic:
    if not is_stored(heap := cx.force(heap), lists.StoredList):
        want(cx, heap)
        refuse(f"{function.__name__} on this list")
    return cx.call(function, heap, *args)


def _bisecting(
    function: Callable[..., object], cx: "Context", a: Symbolic, *args: Symbolic, **kwargs: Symbolic
) -> Symbolic:
    a = cx.force(a)
    return cx.apply(function, (view_of(cx, a) or a if "bisect" in function.__name__ else a, *args), kwargs)


for _name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify"):
    handles(getattr(heapq, _name))(functools.partial(_on_heap, getattr(heaps, _name)))
for _name in ("bisect_left", "bisect_right", "insort_left", "insort_right"):
    handles(getattr(bisect, _name))(functools.partial(_bisecting, getattr(heaps, _name)))
