"""Programs that are mostly control flow, on which the elements of a batch disagree.

`f(a, b, w)` takes vectors of at least four whole numbers. No program fails, and all stay exact in floats.
"""

from fuzzing.draft import Choices, block

_ARRAYS, _SCALARS = ("a", "b", "c"), ("s", "t")


def branching_program(random):
    return _Writer(random).function()


def load(source):
    names = {}
    exec(compile(f"import numpy as np\n{source}", "<generated>", "exec"), names)
    return names["f"]


class _Writer(Choices):
    def __init__(self, random):
        super().__init__(random)
        self.indices, self.count = [], 0

    def function(self):
        start = [
            f"c = {self.pick('a + b', 'w', 'w * 0', 'b[::-1].copy()')}",
            "s = a[1]",
            f"t = {self.pick('w[0]', 'b[0]')}",
        ]
        return block("def f(a, b, w)", [*start, *self.statements(2 + self.below(3), 0), self.ending()])

    def ending(self):
        return f"return {self.pick(*_ARRAYS)} + 2 * {self.pick(*_ARRAYS)}, s + 3 * t"

    def index(self):
        own = f"int({self.scalar(0)}) % 4"
        return self.pick("0", own, own, "-1", "2", *(f"{name} % 4" for name in self.indices))

    def scalar(self, depth=1):
        if not depth:
            return self.pick(*_SCALARS, f"{self.pick(*_ARRAYS)}[{self.below(4)}]", "w[1]")
        array = self.pick(*_ARRAYS, "w")
        forms = (f"{array}[{self.index()}]", f"{array}.sum()", f"({self.scalar(0)} - {self.scalar(0)})", self.scalar(0))
        return self.pick(*forms, f"({self.scalar(0)} * {self.scalar(0)} % 11)", *(f"(s + {i})" for i in self.indices))

    def array(self):
        x, y = self.pick(*_ARRAYS), self.pick(*_ARRAYS, "w")
        forms = (f"{x} + 1", f"({x} - {y}) % 13", f"({x} * {self.scalar()}) % 7", f"{y}[::-1] - 1", f"{y}.copy()")
        return self.pick(*forms, f"np.roll({x}, 1)", f"{x}[{y}.astype(int) % 4]")

    def condition(self):
        simple = f"{self.scalar()} {self.pick('>', '<=', '>')} {self.pick('0', '2', self.scalar(0))}"
        return f"{simple} {self.pick('and', 'or')} {self.scalar()} % 2 == 0" if self.chance(15) else simple

    def statements(self, count, depth):
        return [self.statement(depth) for _ in range(count)]

    def statement(self, depth):
        x, y, _ = self.shuffled(_ARRAYS)
        kinds = {"scalar": 5, "write": 5, "slice": 2, "rebind": 5, "swap": 1, "alias": 1, "scatter": 1}
        kinds |= {"if": 7, "for": 4, "while": 3} if depth < 3 else {}
        kinds |= {"leave": 3} if self.indices else {"return": 1}
        match self.weighted(kinds):
            case "scalar":
                return f"{self.pick(*_SCALARS)} = {self.scalar()} % 9 - 3"
            case "write":
                return f"{x}[{self.index()}] {self.pick('=', '+=')} {self.scalar()} % 5"
            case "slice":
                return self.pick(f"{x}[1:] = {y}[:-1] + 1", f"{x}[::2] -= 1", f"{x} += 1", f"{x}[{y} > 1] = s")
            case "rebind":
                return f"{x} = {self.array()}"
            case "swap":
                return f"{x}, {y} = {y}, {x}"
            case "alias":
                return f"{x} = {y}{self.pick('', '[::-1]')}"
            case "scatter":
                return f"np.add.at({x}, {y}.astype(int) % 4, 1)"
            case "leave":
                return block(f"if {self.condition()}", [self.pick("break", "continue")])
            case "return":
                return block(f"if {self.condition()}", [self.ending()])
            case "if":
                arms = [block(f"if {self.condition()}", self.statements(1 + self.below(2), depth + 1))]
                return "\n".join(arms + [block("else", self.statements(1, depth + 1))] * self.below(2))
            case kind:
                return self.loop(kind, depth)

    def loop(self, kind, depth):
        self.count += 1
        name, bound, condition = f"i{self.count}", f"int({self.scalar()}) % 4", self.condition()
        bounds = self.pick(bound, "3", f"{bound}, 4", f"{bound}, -1, -1", f"0, 5, {bound} + 1")
        self.indices.append(name)
        body = self.statements(1 + self.below(2), depth + 1)
        self.indices.pop()
        if kind == "for":
            return block(f"for {name} in range({bounds})", body)
        return f"{name} = 0\n" + block(f"while {name} < 4 and ({condition})", [f"{name} += 1", *body])
