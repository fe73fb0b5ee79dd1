"""A quick, repeatable run of generated programs. fuzz.py is the long one."""

import hypothesis
import pytest
from fuzzing import oracle
from fuzzing.generator import SETTINGS, programs
from fuzzing.program import Program

import stepwell as sw


def test_generated_programs_keep_the_promise():
    kinds = []

    @hypothesis.settings(SETTINGS, max_examples=160, derandomize=True)
    @hypothesis.given(programs())
    def check(program):
        verdict = oracle.judge(program)
        assert verdict.kind not in oracle.FAULTS, f"{verdict.kind}: {verdict.detail}"
        kinds.append(verdict.kind)

    check()
    assert kinds.count(oracle.WHOLE) > 0.8 * len(kinds)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("return a + 1", "return np.nextafter(a + 1, 99)", "value of result"),
        ("return a * 0", "return abs(a * 0)", "sign of zero"),
        ("return a + 1", "return (a + 1).astype('f4')", "dtype"),
        ("return a[0, 0]", "return float(a[0, 0])", "type of result"),
        ("return a.T + 1", "return (a.T + 1).copy()", "memory order"),
        ("return a[1:]", "return a[1:].copy()", "shares memory"),
        ("return a[9]", "return a[0]", "error"),
        ("a[0] = 9", "a[1] = 9", "memory of argument"),
        ("a[0] = 9", "a[0] = a.base[0] = 9", "memory of argument"),
    ],
)
def test_the_oracle_notices(right, wrong, complaint, monkeypatch):
    def program(body):
        arguments = "def arguments(seed, n, m, k): return array(seed, (n, m), 'f8'),"
        return Program(f"def f(a): {body}", arguments, ((0, 3, 4, 5),), False)

    monkeypatch.setattr(sw, "compile", lambda *_, **__: program(wrong).load()[0])
    verdict = oracle.judge(program(right))
    assert verdict.kind == oracle.WRONG
    assert complaint in verdict.detail
