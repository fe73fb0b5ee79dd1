"""Programs whose loops change containers and small objects, recurse, and call Python, compared with plain Python.

`python tests/py/fuzz_containers.py` runs a long campaign.
"""

import bisect
import collections
import heapq
import random
import textwrap
import warnings

import numpy as np

import stepwell as sw

SIZE = 48
_HELPERS = """
class Box:
    def __init__(self, total, mark):
        self.total, self.mark = total, mark

def origin():
    return np.zeros(3, int)

def depth(x, i):
    return 0 if i < 2 else 1 + depth(x, (i + x[i % 48] % 2) // 2 - (i == 2))

def spread(x, low, high):
    if high - low < 2:
        x[low] = (x[low] + 1) % 40
        return
    for part in range(2):
        middle = (low + high) // 2
        spread(x, middle if part else low, high if part else middle)

@disable
def meddle(container, x):
    x[len(container) % 48] = 7
    if type(container) is list and container:
        container.append(container[0])
    return len(repr(container)) % 5
"""
# For each container: how it starts, and statements on it. `v` is a number from the data, and `n` a running `int`.
_KINDS = {
    "a": (
        ["[]", "[3, 1]", "[0] * 40", "list(range(len(x)))", "[e for e in x if e % 3]", "list(x[:5])"],
        [
            *["a.append({item})"] * 3,
            "if a: n += int(a.pop())",
            "if a: n += int(a.pop(0))",
            "if a: a[{key} % len(a)] = {item}",
            "if a: n += int(a[-1] + a[{key} % len(a)])",
            "n += int(a[v - 3])",
            "a.insert({key} - 9, {item})",
            "if len(a) > 4: del a[{key} % len(a)]",
            "if v in a: a.remove(v)",
            "n += a.count({item})",
            "a.sort(reverse={flag})",
            "a.reverse()",
            "a = a[1:20]",
            "a = [e for e in a if e != v]",
            "n += int(sum(a)) + int(max(a, default=0))",
            "for e in reversed(a): n += int(e)",
            "if a: n += int(np.array(a).sum())",
            "bisect.insort(a, {item})",
            "if len(a) > 30: a.clear()",
            "a += [v, n]",
        ],
    ),
    "b": (
        ["[[] for _ in range(5)]", "[[k] * 2 for k in range(40)]", "[[1], [2, 3], [], [4], [5]]"],
        [
            *["b[{key} % 5].append({item})"] * 2,
            "if b[v % 5]: n += int(b[v % 5].pop())",
            "b[v % 5], b[n % 5] = b[n % 5], b[v % 5]",
            "b[v % 5] = b[n % 5]",
            "b[v % 5] = [v, n]",
            "for e in b[v % 5]: n += int(e)",
            "row = b[n % 5]; row.append(v); n += len(row)",
        ],
    ),
    "d": (
        ["{}", "{1: 2}", "collections.defaultdict(int)", "collections.Counter()", "{e: 0 for e in x[:9]}"],
        [
            *["d[{key}] = {item}"] * 2,
            "d[{key}] = d.get(v, 0) + 1",
            "d[v % 7] += 1",
            "n += int(d.pop({key}, 0))",
            "if {key} in d: n += 1",
            "if v in d: del d[v]",
            "n += int(d.setdefault({key}, {item}))",
            "for key, value in d.items(): n += int(key + value)",
            "if d: n += int(max(d, key=d.get))",
            "n += len(d)",
        ],
    ),
    "p": (
        ["{}", "collections.defaultdict(list)"],
        ["p.setdefault((v % 3, n % 2), []).append({item})", "if (v % 3, 0) in p: n += len(p[v % 3, 0])"],
    ),
    "s": (
        ["set()", "set(x[:6])", "{5, 900}"],
        [
            "s.add({key} * 33)",
            "s.add({key})",
            "s.discard({key})",
            "n += {key} in s",
            "for e in s: n = (n * 3 + int(e)) % 97",
        ],
    ),
    "q": (
        ["collections.deque()", "collections.deque([1, 2], 4)"],
        ["q.append({item})", "q.appendleft({item})", "if q: n += int(q.popleft())", "if q: n += int(q.pop() + len(q))"],
    ),
    "h": (
        ["[]", "[(0, 0)]"],
        [
            *["heapq.heappush(h, ({item}, n))"] * 2,
            "if h: n += heapq.heappop(h)[1]",
            "n += heapq.heappushpop(h, (v, 1))[1]",
            "if h and h[0] < (v, n): n += 1",
        ],
    ),
    "o": (
        ["Box(0, False)"],
        [
            "o = Box(o.total + v, n % 2 == 0)",
            "o.total += {item}",
            "o.mark = not o.mark",
            "kept = o",
            "n += int(kept.total)",
        ],
    ),
    "w": (
        ["[]", "[x[:3] * 1]", "[x[:3]] * 2"],
        [
            *["w.append(x[i % 40 :][:3] + n)"] * 2,
            "w.append(x[i % 40 :][:3])",
            "if len(w) > 4: n += int(w.pop(0)[1])",
            "if w: n += int(w[{key} % len(w)].sum())",
            "if w: w[{key} % len(w)] = w[-1] % 7",
            "if w: w[0][1] = v",
            "if w: w.append(w[0])",
            "for e in w[-3:]: n += int(e[2])",
            "if w: n += int(np.array(w).max())",
        ],
    ),
    "g": (
        ["[[] for _ in range(3)]", "{0: [], 1: [x[:3] * 2], 2: []}"],
        [
            *["g[{key} % 3].append(x[i % 40 :][:3] + n)"] * 2,
            "g[v % 3].append(x[i % 40 :][:3])",
            "if g[v % 3]: g[n % 3].append(g[v % 3][0])",
            "if g[v % 3]: n += int(g[v % 3].pop()[1])",
            "if g[v % 3]: g[v % 3][0][1] = v",
            "if g[n % 3]: n += int(np.array(g[n % 3]).max())",
        ],
    ),
    "m": (
        ["{}", "{1: x[:3] * 1}", "collections.defaultdict(origin)"],
        [
            *["m[{key}] = x[i % 40 :][:3] + n"] * 2,
            "m[v % 7] = m.get(v % 7, x[:3] * 0) + v",
            "m[v % 7] = m[n % 7] = x[:3] + v",
            "if v in m: m[v] += 1",
            "if v in m: n += int(m.pop(v)[2])",
            "n += int(m.setdefault({key}, x[:3] + 1).sum())",
            "for e in m.values(): n += int(e[0])",
        ],
    ),
    "log": (
        [
            "log",
            "log; log[0] = x[1]",
            "log; log.append(x[2])",
            "log; log += [1, 2]",
            "log; log[-1] += 1; log.append(4)",
        ],
        [
            *["log.append({item})"] * 3,
            "n += len(log)",
            "if log: n += int(log[-1])",
            "log[0] = {item}",
            "log[-1] = {item}",
            "log[{key} % len(log)] += 1",
            "n += int(log[{key} % len(log)])",
            "n += int(np.array(log).sum())",
            "for e in log[:3]: n += int(e)",
            "if len(log) > 3: log.pop()",
        ],
    ),
}
_OTHER = [
    "n += depth(x, v)",
    "spread(x, 0, v % 9 + 1)",
    "x[n % 48] = v",
    "n += int(v) ** (40 if i == trap else 1) % 3",
    "n += int(x[i + 99 * (i == trap)])",
]
_CONDITIONS = ["v % 2", "v > 25", "n % 3 == 0", "i % 11 == 5"]


class Program:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.names = pick.sample([*_KINDS], pick.choice([1, 1, 2]))
        self.items = pick.sample(["v", "n", "i", "v / 2", "n * 0.5", "1", "v > 9"], pick.choice([1, 2]))
        start = [f"{name} = {pick.choice(_KINDS[name][0])}" for name in self.names]
        body = ["v = x[i]", *(self._statement() for _ in range(pick.randint(2, 4))), "n %= 97"]
        results = ", ".join("vars(o), vars(kept), o is kept" if name == "o" else name for name in self.names)
        loop = ["for i in range(len(x)):", _indented(body)]
        if pick.random() < 0.15:
            loop = ["try:", _indented(loop), "except LookupError:", "    n = -1"]
        keeping = [pick.choice(["kept = o", "kept = Box(1, True)"])] * ("o" in self.names)
        lines = ["n = 0", *start, *keeping, *loop, f"return n, {results}"]
        self.source = f"{_HELPERS}\ndef program(x, log, trap):\n{_indented(lines)}"
        names = {"np": np, "bisect": bisect, "collections": collections, "heapq": heapq, "disable": sw.disable}
        exec(compile(self.source, f"<containers {seed}>", "exec"), names)
        self.function = names["program"]

    def _statement(self):
        pick, name = self.random, self.random.choice(self.names)
        if (chance := pick.random()) < 0.06 and name != "o":
            return f"if i % 19 == 7: n += meddle({name}, x)"
        form = pick.choice(_OTHER if chance < 0.2 else _KINDS[name][1])
        key = pick.choice(["v", "v % 7", "n % 11", "i"])
        line = form.format(item=pick.choice(self.items), key=key, flag=pick.random() < 0.5)
        return f"if {pick.choice(_CONDITIONS)}:\n{_indented([line])}" if pick.random() < 0.4 else line


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def _parts(container):
    items = container.values() if isinstance(container, dict) else container if type(container) is list else ()
    return [part for item in items if type(item) in (list, np.ndarray) for part in (item, *_parts(item))]


def _outcome(function, data, length, trap):
    x, log = data.copy(), [2] * length
    try:
        result = function(x, log, trap)
    except (LookupError, OverflowError, RuntimeError, TypeError) as error:
        result = type(error)
    # The text shows types, and the order of dicts and sets. Lists and arrays that are one object must stay so.
    rows = [part for value in (result if type(result) is tuple else ()) for part in _parts(value)]
    are_views = [type(part) is np.ndarray and np.shares_memory(part, x) for part in rows]
    return repr((result, x.tolist(), log, [[a is b for a in rows[:12]] for b in rows[:12]], are_views))


def check(seed):
    """Returns whether the program was one graph."""
    program, data = Program(seed), np.random.default_rng(seed)
    compiled = sw.compile(program.function, dynamic=True)
    with warnings.catch_warnings(action="ignore", category=sw.StepwellWarning):
        for trap in (-1, -1, 3, 30):
            x = data.integers(0, 40, SIZE)
            got, want = (_outcome(each, x, 1 + seed % 3 * 12, trap) for each in (compiled, program.function))
            assert got == want, f"{program.source}\nwith trap {trap}:\n{got}\n{want}"
    assert "internal error" not in (warning := compiled.lower.__self__.warning), f"{program.source}\n{warning}"
    return not compiled.stats.breaks
