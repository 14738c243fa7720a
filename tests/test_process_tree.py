"""Nothing outlives its job."""

import pytest

from tests.support.programs import need
from tests.support.waiting import until

# They ignore TERM, leave the session, lose their parent, clear their environment, and all hold our pipes open.
UNRULY = """
(trap '' TERM; touch a; exec sleep 600) &
setsid sh -c 'touch b; exec sleep 600' &
(sh -c 'touch c; exec sleep 600' &)
(setsid env -i /bin/sh -c 'trap "" TERM; : > d; exec /bin/sleep 600' &)
until [ -e a -a -e b -a -e c -a -e d ]; do sleep 0.01; done
echo up
"""


@pytest.mark.parametrize("agent_name", ["sh", "confined"])
@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled", "timed_out", "orphaned"])
def test_every_ending_ends_every_process(machine, agent_name, ending):
    need(*["bwrap"] * (agent_name == "confined"))
    last_line = {"succeeded": "true", "failed": "false"}.get(ending, "sleep 600")
    job_id = machine.start(UNRULY + last_line, "--timeout", "3s" if ending == "timed_out" else "1h", agent=agent_name)
    machine.wait_for_line(job_id, "up")
    if ending in ("cancelled", "orphaned"):
        assert len(machine.processes_of(job_id)) >= 5
        machine.api.cancel(job_id) if ending == "cancelled" else machine.runner(job_id).kill()
    job = machine.wait(job_id, ending)
    assert machine.processes_of(job_id) == []
    assert machine.changed_files(job) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("agent_name", ["sh", "confined"])
def test_a_process_gets_time_to_act_on_term(machine, agent_name):
    need(*["bwrap"] * (agent_name == "confined"))
    script = "trap 'sleep 0.2; echo saved > saved.txt; exit' TERM; echo up; sleep 600 & wait"
    job_id = machine.start(script, agent=agent_name)
    machine.wait_for_line(job_id, "up")
    assert machine.changed_files(machine.json("cancel", job_id)) == ["saved.txt"]


def test_a_process_that_keeps_forking_away_is_caught(machine):
    job = machine.run("""echo 'trap "" TERM; sh hop.sh &' > hop.sh; sh hop.sh; sleep 0.2""")
    assert [machine.processes_of(job["id"]) for _ in range(5)] == [[]] * 5


def test_the_worker_sweeps_when_runner_and_keeper_are_both_killed(machine):
    job_id = machine.start("echo x > x.txt; (setsid sleep 600 &); echo up; sleep 600")
    machine.wait_for_line(job_id, "up")
    runner = machine.runner(job_id)
    runner.parent().kill()
    runner.kill()
    assert machine.changed_files(machine.wait(job_id, "orphaned")) == ["x.txt"]
    assert machine.processes_of(job_id) == []


def test_a_runner_that_is_told_to_stop_saves_the_work(machine):
    job_id = machine.start("echo x > x.txt; echo up; sleep 600")
    machine.wait_for_line(job_id, "up")
    machine.runner(job_id).terminate()
    job = machine.wait(job_id, "orphaned")
    assert (job["reason"], machine.changed_files(job)) == ("runner_stopped", ["x.txt"])


def test_orphans_that_end_do_not_pile_up_as_zombies(machine):
    job_id = machine.start("for n in 1 2 3 4 5 6 7 8; do (true &); done; echo up; exec sleep 600")
    machine.wait_for_line(job_id, "up")
    assert until(lambda: len(machine.runner(job_id).children()) == 1)


def test_tracking_without_a_subreaper_as_on_macos(own_machine):
    own_machine.env["CODING_JOBS_NO_SUBREAPER"] = "1"
    # The first is found by its marker, and the second because it was seen before its parent left.
    script = "(setsid sleep 600 &); (env -i /bin/sleep 600 & sleep 2); echo up; sleep 600"
    job_id = own_machine.start(script)
    own_machine.wait_for_line(job_id, "up")
    assert set(own_machine.processes_of(job_id)) - set(own_machine.runner(job_id).children(recursive=True))
    own_machine.cli("cancel", job_id)
    assert own_machine.processes_of(job_id) == []
