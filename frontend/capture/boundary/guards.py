"""Where external values come from, and the generated code that fetches and checks them on each call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from ...tracing import Site


def constant_name(value: object) -> str:
    return f"c{id(value):x}"


def literal(value: object) -> str:
    """Source for a constant. Unless it is a string or a small int, generated code must be given the value."""
    return repr(value) if type(value) is str or (type(value) is int and abs(value) < 2**63) else constant_name(value)


@final
@dataclass(eq=False)
class ExternalValue:
    """A real object from outside the capture. Nothing about it is assumed, or guarded, until it is forced.

    Generated code fetches it as `prefix + parent + suffix`, which refers to the constants in `uses`. Messages call it
    `label`. A `fixed` object belongs to Stepwell or never changes, and needs no guards.
    """

    value: Any
    label: str
    prefix: str
    parent: "ExternalValue | None" = None
    suffix: str = ""
    uses: tuple[object, ...] = ()
    fixed: bool = False

    @staticmethod
    def constant(value: object, label: str, fixed: bool = False) -> "ExternalValue":
        return ExternalValue(value, label, constant_name(value), uses=(value,), fixed=fixed)

    @property
    def key(self) -> str:
        """Identifies the access path, and is equal across captures."""
        return self.prefix + (self.parent.key if self.parent else "") + self.suffix

    @property
    def is_constant(self) -> bool:
        return self.fixed or (self.parent is None and bool(self.uses))

    @property
    def root(self) -> "ExternalValue":
        return self.parent.root if self.parent else self

    @property
    def is_from_argument(self) -> bool:
        return self.root.prefix.startswith("a")

    def attribute(self, name: str, label: str | None = None) -> "ExternalValue":
        """The attribute `name`. The caller must know that reading it runs no user code."""
        return ExternalValue(getattr(self.value, name), label or self.label, "", self, f".{name}", fixed=self.fixed)

    def item(self, key: object, label: str | None = None) -> "ExternalValue":
        label = label or f"{self.label}[{key!r}]"
        return ExternalValue(self.value[key], label, "", self, f"[{literal(key)}]", (key,), self.fixed)

    def method(self, name: str, *args: object) -> "ExternalValue":
        """The result of a method that has no side effects, for constant arguments."""
        call, label = f".{name}({', '.join(map(literal, args))})", f"{self.label}.{name}()"
        return ExternalValue(getattr(self.value, name)(*args), label, "", self, call, args, self.fixed)

    def through(self, function: Callable[..., object], label: str) -> "ExternalValue":
        """`function(self)`, which must have no side effects."""
        return ExternalValue(
            function(self.value), label, f"{constant_name(function)}(", self, ")", (function,), self.fixed
        )


class Guard(NamedTuple):
    """A condition, or with a `target` an assignment. Either fails if it raises.

    A guard that `is_of_layout` depends only on the arrays' types, dtypes, shapes, strides and overlaps.
    """

    source: str
    reason: str
    site: Site
    target: str = ""
    is_of_layout: bool = False


class Guards:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.lines: list[Guard] = []
        self.constants: dict[str, object] = {}
        self._names: dict[str, str] = {}
        self._conditions: set[str] = set()

    def constant(self, value: object) -> str:
        self.constants[constant_name(value)] = value
        return literal(value)

    def name(self, source: ExternalValue) -> str:
        """The variable that holds `source`. Fetching it guards that it exists."""
        if source.is_constant:
            return self.constant(source.value)
        if source.parent is None:
            return source.prefix
        if (key := source.key) not in self._names:
            for value in source.uses:
                self.constant(value)
            fetch = source.prefix + self.typed(source.parent) + source.suffix
            self._names[key] = f"v{len(self._names)}"
            self.lines.append(Guard(fetch, f"{source.label} exists", self.site, self._names[key]))
        return self._names[key]

    def typed(self, source: ExternalValue) -> str:
        """Like `name`, but also guards the exact type, so that later guards run no user code."""
        name, cls = self.name(source), type(source.value)
        if not source.is_constant:
            self.require(f"type({name}) is {self.constant(cls)}", f"{source.label} is of type {cls.__name__}")
        return name

    def same(self, source: ExternalValue) -> None:
        if not source.is_constant:
            expected = self._itself(ExternalValue.constant(source.value, source.label))
            self.require(f"{self.name(source)} is {expected}", f"{source.label} is unchanged")

    def check(self, source: ExternalValue, condition: str, reason: str) -> None:
        """Require `condition`, which is source that follows the value's name, such as `" == 3"`."""
        if not source.fixed:
            self.require(f"{self.typed(source)}{condition}", f"{source.label} {reason}")

    def length(self, source: ExternalValue) -> int:
        length = len(source.value)
        if not source.fixed:
            self.require(f"len({self.typed(source)}) == {length}", f"{source.label} has length {length}")
        return length

    def membership(self, source: ExternalValue, key: object) -> bool:
        present = key in source.value
        if not source.fixed:
            condition = f"{self.constant(key)} {'in' if present else 'not in'} {self.typed(source)}"
            self.require(condition, f"{source.label} has {'' if present else 'no '}{key!r}")
        return present

    def identity(self, a: ExternalValue, b: ExternalValue) -> bool:
        relation = "is" if a.value is b.value else "is not"
        if a.key != b.key and not (a.is_constant and b.is_constant):
            self.require(f"{self._itself(a)} {relation} {self._itself(b)}", f"{a.label} {relation} {b.label}")
        return a.value is b.value

    def _itself(self, source: ExternalValue) -> str:
        """Like `name`, but never a literal, which would be a different object for `is`."""
        name = self.name(source)
        return constant_name(source.value) if source.is_constant else name

    def require(self, condition: str, reason: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self.lines.append(Guard(condition, reason, self.site))
