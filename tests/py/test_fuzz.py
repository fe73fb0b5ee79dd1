"""A quick, repeatable run of generated programs. fuzz.py is the long one."""

import hypothesis
from fuzzing import oracle
from fuzzing.generator import SETTINGS, programs


def test_generated_programs_keep_the_promise():
    kinds = []

    @hypothesis.settings(SETTINGS, max_examples=300, derandomize=True)
    @hypothesis.given(programs())
    def check(program):
        verdict = oracle.judge(program)
        assert verdict.kind not in (*oracle.FAULTS, oracle.REFUSED), f"{verdict.kind}: {verdict.detail}"
        kinds.append(verdict.kind)

    check()
    assert kinds.count(oracle.WHOLE) > 0.8 * len(kinds)
