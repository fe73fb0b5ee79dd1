"""The Hypothesis strategy for whole programs: sizes, arguments, and then a function that fits them."""

import math

from hypothesis import HealthCheck, settings, strategies

from . import data
from .draft import Choices, Draft, block
from .expressions import DTYPES
from .program import Program
from .statements import Statements

SETTINGS = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))

_TINY = (3, 4, 5, 2, 6, 7, 3, 4, 5, 9, 1)
# Around the vector widths, their unrolled multiples, the register tile and the blocks of a sum.
_EDGES = (8, 9, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 63, 64, 65, 97, 127, 128, 129, 255, 257, 385, 513, 1031)
_MAX_SMALL, _MAX_LARGE = 40_000, 1_200_000
_LARGE = (
    *((100_003, 3, 2), (262_144, 2, 4), (1_000_003, 1, 1), (331, 317, 5), (512, 512, 2), (700, 1021, 9), (50, 47, 61)),
    *((4099, 67, 3), (33, 9001, 7), (20_011, 13, 17), (129, 1025, 385), (97, 389, 641), (6, 40_009, 5), (200, 96, 16)),
)


def programs():
    return strategies.randoms(note_method_calls=False).map(generate)


def generate(random):
    choices = Choices(random)
    is_large = choices.chance(7)
    most_elements = _MAX_LARGE if is_large else _MAX_SMALL
    sizes = tuple(choices.shuffled(choices.pick(*_LARGE)) if is_large else _small_sizes(choices))
    definitions = _definitions(choices, sizes, most_elements, is_large)
    names = ", ".join(definitions)
    lines = [f"{name} = {source}" for name, source in definitions.items()]
    arguments = block("def arguments(seed, n, m, k)", [*lines, f"return {names},"])
    calls = [(choices.below(1000), *sizes)]
    make = Program("f = None", arguments, (), None).load()[1]
    draft = Draft(random, lambda: dict(zip(definitions, make(*calls[0]), strict=True)), most_elements)
    statements = Statements(draft, result_count=choices.pick(1, 2, 2, 3))
    body = statements.some(choices.pick(1, 2, 2, 3, 3, 4, 5))
    dynamic = choices.weighted({False: 13, True: 6, None: 1})
    if dynamic is not False:
        calls.append((calls[0][0] + 1, *_other_sizes(choices, sizes)))
    elif not is_large:
        calls.append((calls[0][0] + 12, *sizes))
    return Program(block(f"def f({names})", [*body, statements.results()]), arguments, tuple(calls), dynamic)


def _small_sizes(choices):
    sizes = [choices.pick(*_EDGES) if choices.chance(35) else choices.pick(*_TINY) for _ in range(3)]
    if choices.chance(5):
        sizes[choices.below(3)] = 0
    if choices.chance(15):
        sizes[1] = sizes[0]
    return sizes


def _other_sizes(choices, sizes):
    """Mostly in the same order as before, which keeps slices fitting."""
    if choices.chance(12):
        return [choices.pick(0, 1, 2, size) for size in sizes]
    shift, scale = choices.pick(1, 2, 5, 8, -1), choices.pick(1, 1, 2) if max(sizes) < 100 else 1
    return [max(0, size * scale + shift) for size in sizes]


def _definitions(choices, sizes, most_elements, is_large):
    """Source for each argument."""
    size_of = dict(zip("nmk", sizes, strict=True))
    shapes = ["nm", "n", "m", "mk", "nk", "mn", "nmk", "nn", "k"]
    shapes = [shape for shape in shapes if math.prod(map(size_of.get, shape)) <= most_elements]
    usual_shape = choices.pick(*shapes[:1] * 3, *shapes)
    if is_large:
        usual_shape = max(choices.shuffled(shapes), key=lambda shape: min(math.prod(map(size_of.get, shape)), 100_000))
    usual_dtype = choices.pick(*DTYPES[:4] * 4, *DTYPES)
    usual_style = "arbitrary" if choices.chance(35) else "small"
    definitions = {}
    for number, name in enumerate("abc"[: choices.pick(1, 2, 2, 3, 3)]):
        shape = choices.pick(*shapes) if number and choices.chance(50) else usual_shape
        dtype = choices.pick(*DTYPES) if choices.chance(15) else usual_dtype
        layout = choices.pick(*data.LAYOUTS) if choices.chance(45) else "C"
        style = choices.pick(*data.STYLES) if choices.chance(40) else usual_style
        # The second call of a static program has the same layouts.
        source = f"array(seed + {100 * number}, ({', '.join(shape)},), '{dtype}', '{layout}', '{style}')"
        if number and choices.chance(15):
            alias = choices.pick("a", "a[::-1]", "a.T", "a[1:]", "a[...]", "a[..., ::2]")
            source = choices.pick(alias, alias, alias, f"{alias} if seed % 8 < 4 else {alias}.copy()")
        definitions[name] = source
    if choices.chance(35):
        numbers = ("k", "2", "0", "1.5", "-3", "True", "np.float32(0.5)", "np.int64(2)", "2**62", "np.array(2.0)", "2j")
        numbers += ("0.7", "2**53 + 1")
        definitions["s"] = choices.pick(*numbers)
    return definitions
