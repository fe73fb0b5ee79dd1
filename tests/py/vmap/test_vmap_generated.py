"""A quick, repeatable run of generated programs under `vmap`. generated.py has the long one."""

import hypothesis
import pytest
from fuzzing.generator import SETTINGS
from vmap import generated


@pytest.mark.parametrize(("kind", "count"), [("branching", 15), ("numpy", 40)])
def test_vmap_agrees_with_a_loop(kind, count):
    verdicts = []

    @hypothesis.settings(SETTINGS, max_examples=count, derandomize=True)
    @hypothesis.given(hypothesis.strategies.randoms(note_method_calls=False))
    def check(choices):
        verdicts.append(generated.JUDGES[kind](choices))

    check()
    assert verdicts.count(generated.AGREES) > 0.7 * len(verdicts)
