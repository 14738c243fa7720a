import pytest

from tests.chaos.faults import KINDS
from tests.chaos.run import run_chaos


@pytest.mark.timeout(400)
def test_a_short_run_keeps_every_promise(playground):
    outcome = run_chaos(playground, seed=1, jobs=30, faults=len(KINDS))
    assert outcome.violations == []
    assert outcome.figures["faults"] >= len(KINDS)
    assert outcome.figures["merges"] >= 1
