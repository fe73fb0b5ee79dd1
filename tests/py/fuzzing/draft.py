"""A function as it is being written. Each statement runs at once, so the next can be fitted to real values."""

import math
import textwrap

import numpy as np

from .exactness import Ambiguous
from .reference import Reference, Returned

# The errors that a program is now and then allowed to end in.
_TOLERATED = {IndexError: 40, ZeroDivisionError: 50, OverflowError: 10, ValueError: 2, TypeError: 1}


class Choices:
    """The first alternative is the simplest, which is where Hypothesis shrinks to."""

    def __init__(self, random):
        self.random = random

    def below(self, count):
        return self.random.randrange(count) if count > 1 else 0

    def pick(self, *options):
        return options[self.below(len(options))]

    def chance(self, percent):
        return self.below(100) >= 100 - percent

    def weighted(self, weights):
        ticket = self.below(sum(weights.values()))
        for option, weight in weights.items():
            if (ticket := ticket - weight) < 0:
                return option
        raise AssertionError

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(len(items))]


class Draft(Choices):
    """`history` has what ran so far: whole statements, then the first iteration of each block that is still open."""

    def __init__(self, random, make_arguments, most_elements):
        super().__init__(random)
        self.make_arguments, self.most_elements = make_arguments, most_elements
        self.history = []
        # The loop indices in reach, each with a bound on its values.
        self.indices = {}
        self.name_count = 0
        self.rewind(0)

    def rewind(self, length):
        del self.history[length:]
        self.reference = Reference()
        self.reference.variables |= self.make_arguments()
        for source in self.history:
            self._error_of(source)

    def _error_of(self, source):
        variables, known = self.reference.variables, set(self.reference.variables)
        try:
            self.reference.run(source)
        except Returned:
            pass
        except Exception as error:
            return error
        finally:
            # What a block defines may be unbound after it in another call, so nothing later uses it.
            for name in set(variables) - known if "\n" in source else ():
                del variables[name]
        return None

    def attempt(self, source, is_pure=False):
        """Keep a statement if it has one right outcome, which is seldom an error."""
        error = self._error_of(source)
        odds = next((odds for kind, odds in _TOLERATED.items() if isinstance(error, kind)), 0)
        if error is None or (not isinstance(error, Ambiguous) and not is_pure and self.chance(odds)):
            self.history.append(source)
            return True
        if not is_pure:
            self.rewind(len(self.history))
        return False

    def new_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def arrays(self):
        return {name: x for name, x in self.reference.variables.items() if isinstance(x, np.ndarray) and x.ndim}

    def scalars(self, kind=int | float | complex | np.generic):
        return [name for name, value in self.reference.variables.items() if isinstance(value, kind)]

    def pick_array(self, condition=lambda _: True):
        """Recent ones more often, which makes chains. Any array, if none meets the condition."""
        arrays = list(self.arrays().items())
        fitting = [pair for pair in arrays if condition(pair[1])] or arrays
        return fitting[-1] if self.chance(35) else self.pick(*fitting)

    def some_size(self):
        return self.pick(*self.pick_array()[1].shape)

    def affords(self, *shape):
        return len(shape) <= 4 and math.prod(shape) <= self.most_elements

    def size(self, size):
        """Source for a size that follows the arguments', so that the program also fits other calls."""
        known = [(f"{name}.shape[{k}]", n) for name, x in self.arrays().items() for k, n in enumerate(x.shape)]
        for form, derive in (("{}", 0), ("({} - 1)", 1), ("({} - 2)", 2), ("({} // 2)", None)):
            for source, n in known:
                if size == (n // 2 if derive is None else n - derive) and (derive == 0 or size > 2):
                    return form.format(source)
        return str(size)

    def sizes(self, shape):
        return f"({''.join(f'{self.size(size)}, ' for size in shape)})"


def block(header, statements):
    return f"{header}:\n" + textwrap.indent("\n".join(statements or ["pass"]), "    ")
