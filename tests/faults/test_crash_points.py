"""Every step on disk of each command goes wrong once, in each way that it can.

Afterwards the user's checkout is as before or as intended, the result is whole, and the same command works.
"""

import pytest

from tests.faults.disk_steps import SCENARIOS, Create
from tests.support.disk_faults import DiskFaults

FAULTS = {
    "killed": ["killed"],
    "killed with git": ["killed with git at its first write", "killed with git halfway"],
    "full disk": ["disk full", "git fails", "disk fills under git"],
    "Ctrl-C": ["Ctrl-C", "Ctrl-C with git halfway"],
}
CASES = [
    pytest.param(scenario, faults, id=f"{scenario.__name__}-{name}")
    for scenario in SCENARIOS
    for name, faults in FAULTS.items()
    if name != "Ctrl-C" or not issubclass(scenario, Create)  # a runner has no terminal
]


def play(scenario, faults, name, how="nothing", at=0):
    """Returns whether the fault has hit."""
    scenario.begin(name)
    faults.order(how, at)
    done = scenario.run()
    has_hit = faults.withdraw()
    try:
        scenario.check_after_fault(done, was_killed=how.startswith("killed"))
        scenario.run_again()
        scenario.check_after_rerun()
        scenario.end()
    except AssertionError as error:
        error.add_note(f"after: {how}, at step {at}: {faults.steps()[-1][0]}\nwhich ended so: {done}")
        raise
    return has_hit


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("kind", "wanted"), CASES)
def test_each_step_can_go_wrong(own_machine, kind, wanted):
    machine, faults = own_machine, DiskFaults(own_machine.folder / "faults", kind.within)
    machine.env |= faults.variables
    scenario = kind(machine)
    machine.cli("up")
    for name in ("first", "counted"):  # the first makes folders that all later ones find
        play(scenario, faults, name)
    steps = faults.steps()
    rounds = [(how, at) for at, (_, ways) in enumerate(steps, 1) for how in ways if how in wanted]
    hits = sum(play(scenario, faults, number, *fault) for number, fault in enumerate(rounds))
    print(f"{hits} faults in {len(steps)} steps")
    assert hits >= max(2, len(rounds) - 3)  # a round can be a step shorter, as when git has an object already
