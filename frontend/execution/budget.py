"""Limits the time spent compiling the fragments of loops that break, which can be many and may gain little."""

from dataclasses import dataclass

# With the compile that oversteps it, a first call then takes about three seconds.
FREE_SECONDS = 2.0


@dataclass
class CompileBudget:
    """Beyond `FREE_SECONDS`, each second of compiling must be earned by a second in Python for want of it.

    So a short call is not held up, and a long one is compiled after all, at no more than twice the best cost.
    """

    is_limited: bool = True
    spent: float = 0.0
    earned: float = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self.is_limited and self.spent > FREE_SECONDS + self.earned

    def renew(self) -> None:
        self.spent = self.earned = 0.0
