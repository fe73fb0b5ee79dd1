"""The body of a built-in function that checks a call's arrays, allocates its results, and calls a graph.

It follows a table (`runtime/shortcut/table.py`), which also has the addresses of CPython's functions. It is compiled
once for a process, and is no part of any saved program.
"""

from collections.abc import Callable

from ...runtime.arrays import DATA_POINTER
from ...runtime.overlap import ROLES, must_be_apart
from ...runtime.shortcut.table import ROW_WORDS, Header, Making, Passing, Shared
from ..abi import ContextField
from ..emit import Operand, Val, as_index, const, for_loop, if_else, integer, pointer, select, while_loop
from ..lowlevel import at, call, call_address, define, load, null, stack, store, update, word

_DATA = DATA_POINTER // 8


def define_shortcut() -> None:
    # METH_FASTCALL, where `self` is the header as an array.
    define("stepwell_shortcut", "ppi", lambda header, inputs, _: _Call(load(header, _DATA, "p"), inputs).run())
    define("stepwell_take_spare", "p", lambda shared: update("exchange", shared, Shared.SPARE, 0))


def _choose(condition: Val, then: Callable[[], Val], otherwise: Callable[[], Val]) -> Val:
    return if_else(condition, lambda: [then()], lambda: [otherwise()], [pointer()])[0]


def _number(address: Val) -> Val:
    return address.convert("llvm.ptrtoint", integer(64))


def _shell_sort(keys: Val, values: Val, count: Val) -> None:
    """Sorts two arrays of words by the first. A call with two or three arrays pays only for an insertion sort."""

    def with_gap(gap: Val) -> list[Val]:
        def insert(last: Val) -> None:
            key, value = load(keys, last), load(values, last)

            def shift(hole: Val) -> list[Val]:
                for array in (keys, values):
                    store(load(array, hole - gap), array, hole)
                return [hole - gap]

            (hole,) = while_loop([word(last)], lambda k: (k >= gap) & (load(keys, (k - gap).max(0)) > key), shift)
            store(key, keys, hole)
            store(value, values, hole)

        for_loop(gap, count, 1, [], insert)
        return [select(gap.eq(1), word(0), gap / 3 | 1)]

    while_loop([count / 3 | 1], lambda gap: gap > 0, with_gap)


class _Call:
    def __init__(self, header: Val, inputs: Val) -> None:
        self.header, self.inputs, self.shared = header, inputs, load(header, Header.SHARED, "p")

    def run(self) -> Val:
        """Returns a tuple of outputs, None if the call fails the table's guards, or null with a Python error set."""
        has_layouts = self._all(Header.CHECKS, self._holds)
        (fits,) = if_else(has_layouts, lambda: [self._are_apart()], lambda: [has_layouts], [integer(1)])
        return _choose(fits, self._with_context, self._decline)

    def _host(self, function: Shared, *arguments: Operand, result: str = "") -> Val:
        return next(iter(call_address(load(self.shared, function, "p"), *arguments, result=result)), null())

    def _new_reference(self, py_object: Val) -> Val:
        self._host(Shared.hold, py_object)
        return py_object

    def _decline(self) -> Val:
        return self._new_reference(load(self.shared, Shared.NONE, "p"))

    def _input(self, row: Val, field: int) -> Val:
        return load(self.inputs, load(row, field), "p")

    def _row(self, rows: Header, number: Val) -> Val:
        return at(load(self.header, rows + 1, "p"), number * ROW_WORDS[rows])

    def _all(self, rows: Header, test: Callable[[Val], Val], given: Val | None = None) -> Val:
        """Stops at the first row that fails, and tests none unless `given` holds."""
        count = load(self.header, rows)
        return while_loop(
            [word(0), const(integer(1), 1) if given is None else given],
            lambda number, so_far: so_far & (number < count),
            lambda number, _: [number + 1, test(self._row(rows, number))],
        )[1]

    def _holds(self, row: Val) -> Val:
        py_object, field, index = self._input(row, 0), load(row, 1), load(row, 2)
        place = _choose(index < 0, lambda: at(py_object, field), lambda: at(load(py_object, field, "p"), index))
        return (load(place, 0) & load(row, 3)).eq(load(row, 4))

    def _are_apart(self) -> Val:
        """As `runtime.overlap.are_apart`: visits the arrays by address, with the highest end so far for each role."""
        count = load(self.header, Header.SPANS)
        lows, numbers = stack(count), stack(count)

        def note(number: Val) -> None:
            row = self._row(Header.SPANS, word(number))
            store(load(self._input(row, 0), _DATA) + load(row, 1), lows, number)
            store(number, numbers, number)

        def visit(position: Val, is_apart: Val, *ends: Val) -> list[Val]:
            row, low = self._row(Header.SPANS, load(numbers, position)), load(lows, position)
            high, role = low + load(row, 2) - load(row, 1), load(row, 3)
            for other, end in zip(ROLES, ends, strict=True):
                rivals = word(sum(1 << each for each in ROLES if must_be_apart(each, other)))
                is_apart &= (rivals >> role & 1).eq(0) | (end <= low)
            return [
                is_apart,
                *(select(role.eq(each), end.max(high), end) for each, end in zip(ROLES, ends, strict=True)),
            ]

        for_loop(0, count, 1, [], note)
        _shell_sort(lows, numbers, count)
        return for_loop(0, count, 1, [const(integer(1), 1), *(word(0) for _ in ROLES)], visit)[0]

    def _with_context(self) -> Val:
        context = update("exchange", self.shared, Shared.SPARE, 0)

        def taken() -> Val:
            is_current = load(self.shared, Shared.EPOCH).eq(load(load(self.shared, Shared.CURRENT_EPOCH, "p"), 0))
            return _choose(
                is_current, lambda: self._launch(context.convert("llvm.inttoptr", pointer())), lambda: self._renew(0)
            )

        return _choose(context.ne(0), taken, self._decline)

    def _renew(self, status: Operand) -> Val:
        """Call the table's `RENEW` function with `status`. Returns Python's None, or null with an error set."""
        number = self._host(Shared.new_int, status, result="p")
        renew = load(self.header, Header.RENEW, "p")
        outcome = _choose(_number(number).ne(0), lambda: self._host(Shared.call, renew, number, result="p"), null)
        self._host(Shared.drop, number)
        return outcome

    def _recover(self, outputs: Val) -> None:
        """Pass the error that is set to the table's `RECOVER` function, which sets another."""
        words = stack(4)
        error = at(words, 3), at(words, 1), at(words, 2)  # Its type, its value, and its traceback, which may be null.
        self._host(Shared.fetch_error, *error)
        self._host(Shared.normalize_error, *error)
        store(_number(outputs), words, 0)
        count = select(load(words, 2).eq(0), word(2), 3)
        self._host(Shared.call_with, load(self.header, Header.RECOVER, "p"), words, count, null(), result="p")
        for part in error:
            self._host(Shared.drop, load(part, 0, "p"))

    def _launch(self, context: Val) -> Val:
        count = load(self.header, Header.SLOTS)
        slots, known = stack(count), load(self.header, Header.SLOTS + 1, "p")
        for_loop(0, as_index(count), 1, [], lambda number: store(load(known, number), slots, number))
        self._all(Header.ARGUMENTS, lambda row: self._pass(row, slots))
        outputs = self._host(Shared.new_tuple, load(self.header, Header.OUTPUT_COUNT), result="p")
        results = load(self.shared, Shared.RESULTS, "p")

        def enter() -> list[Val]:
            thread = self._host(Shared.release_gil, result="p")
            (status,) = call_address(load(self.header, Header.ENTRY, "p"), context, slots, results, result="w")
            self._host(Shared.take_gil, thread)
            return [status.convert("arith.extsi", integer(64))]

        is_ready = self._all(
            Header.ALLOCATIONS, lambda row: self._allocate(row, slots, outputs), _number(outputs).ne(0)
        )
        (status,) = if_else(is_ready, enter, lambda: [word(0)], [integer(64)])
        is_made = self._all(Header.OUTPUTS, lambda row: self._make(row, results, outputs), is_ready & status.eq(0))
        is_unclaimed = load(context, ContextField.SCRATCH_BYTES).ne(load(self.shared, Shared.CLAIMED_BYTES))

        def renew() -> list[Val]:
            self._host(Shared.drop, outcome := self._renew(status))
            if_else(_number(outcome).eq(0) & status.eq(0), lambda: self._recover(outputs))
            return [_number(outcome).ne(0)]

        def give_back() -> list[Val]:
            store(_number(context), self.shared, Shared.SPARE, ordering="release")
            return [is_made]

        def fail() -> Val:
            self._host(Shared.drop, outputs)
            return null()

        (succeeded,) = if_else(status.ne(0) | (is_made & is_unclaimed), renew, give_back, [integer(1)])
        return _choose(succeeded, lambda: outputs, fail)

    def _pass(self, row: Val, slots: Val) -> Val:
        py_object, how = self._input(row, 1), load(row, 2)

        def scalar() -> list[Val]:
            return if_else(
                how.eq(Passing.WORD),
                lambda: [load(py_object, _DATA)],
                lambda: [self._host(Shared.value_of_int, py_object, result="i")],
                [integer(64)],
            )

        (value,) = if_else(how.eq(Passing.BUFFER), lambda: [_number(at(py_object, _DATA))], scalar, [integer(64)])
        store(value, slots, load(row, 0))
        return const(integer(1), 1)

    def _put(self, py_object: Val, outputs: Val, position: Val) -> Val:
        """Store `py_object` in the output tuple. Returns false if it is null, meaning that its creation failed."""
        self._host(Shared.set_item, outputs, position, py_object, result="w")
        return _number(py_object).ne(0)

    def _new_array(self, dtype: Val, rank: Val, shape: Val, strides: Val) -> Val:
        kind = load(self.shared, Shared.ARRAY_TYPE, "p"), self._new_reference(dtype)
        layout = rank.convert("arith.trunci", integer(32)), shape, strides
        return self._host(Shared.new_array, *kind, *layout, null(), const(integer(32), 0), null(), result="p")

    def _vector(self, row: Val, results: Val) -> Val:
        array = self._new_array(load(row, 3, "p"), word(1), at(results, load(row, 4)), null())

        def fill() -> None:
            size = load(results, load(row, 4)) * load(row, 5)
            call("memcpy", load(array, _DATA, "p"), load(results, load(row, 2), "p"), size, result="p")

        if_else(_number(array).ne(0), fill)
        return array

    def _allocate(self, row: Val, slots: Val, outputs: Val) -> Val:
        array = self._new_array(load(row, 2, "p"), load(row, 3), load(row, 4, "p"), load(row, 5, "p"))
        store(_number(at(array, _DATA)), slots, load(row, 0))
        return self._put(array, outputs, load(row, 1))

    def _make(self, row: Val, results: Val, outputs: Val) -> Val:
        how, number = load(row, 1), load(row, 2)
        makers: dict[Making, Callable[[], Val]] = {
            Making.INPUT: lambda: self._new_reference(self._input(row, 2)),
            Making.CONSTANT: lambda: self._new_reference(load(row, 2, "p")),
            Making.SCALAR: lambda: self._host(
                Shared.new_scalar, at(results, number), load(row, 3, "p"), null(), result="p"
            ),
            Making.FLOAT: lambda: self._host(Shared.new_float, load(results, number, "d"), result="p"),
            Making.INT: lambda: self._host(Shared.new_int, load(results, number), result="p"),
            Making.VECTOR: lambda: self._vector(row, results),
        }

        def first_of(kind: Making, *others: Making) -> Val:
            return _choose(how.eq(kind), makers[kind], lambda: first_of(*others)) if others else makers[kind]()

        return self._put(first_of(*makers), outputs, load(row, 0))
