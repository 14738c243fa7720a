"""Steers reach every agent: none is lost, and none arrives twice."""

import time
from contextlib import suppress

from coding_jobs.errors import Refused
from coding_jobs.testing import Hold, Run, Say
from tests.support.capabilities import each_driver, quick_agents
from tests.support.waiting import until

GATED = "touch started; until [ -e go ]; do sleep 0.02; done"


@each_driver
def test_a_steer_during_a_command_reaches_the_model_and_has_a_receipt(machine, model, agent):
    model.script(Run(GATED))
    job_id = machine.start("Build it", agent=agent)
    worktree = machine.wait_for_file(job_id, "started").parent
    receipt = machine.json("steer", job_id, "- use /tabs, not @spaces")
    assert receipt["state"] == "queued"
    (worktree / "go").touch()
    job = machine.wait(job_id)
    assert job["steers"] == [{**receipt, "state": "delivered"}]
    assert "steer: - use /tabs, not @spaces" in job["tail"]
    assert model.requests[-1].text.count("- use /tabs, not @spaces") == 1

    refusal = machine.cli("steer", job_id, "Too late", "--json", code=1)
    assert '"refused"' in refusal.stdout
    assert f"coding-jobs resume {job_id}" in refusal.stderr


@each_driver
def test_a_steer_during_the_final_answer_gets_an_answer_of_its_own(machine, model, agent):
    model.script(hold := Hold(), Say("First answer."))
    job_id = machine.start("Build it", agent=agent)
    assert hold.reached.wait(60)
    steering = machine.spawn("steer", job_id, "One more thing", "--wait")
    until(lambda: machine.show(job_id)["steers"])
    hold.release.set()
    assert steering.communicate()[0].endswith(" delivered\n")
    assert machine.wait(job_id)["result"] in ("Done.", "First answer.")
    assert "One more thing" in model.requests[-1].text


def test_100_steers_racing_the_end_of_a_job(machine, model, agent):
    accepted = []
    model.script(hold := Hold())
    job_id = machine.start("Build it", agent=agent)
    assert hold.reached.wait(60)
    hold.release.set()
    for number in range(100):
        with suppress(Refused):
            machine.api.steer(job_id, f"<steer {number}>")
            accepted.append(number)
        time.sleep(number / 2000)  # ever wider gaps, so that the job's end falls among the steers
    job = machine.wait(job_id)
    assert [steer["state"] for steer in job["steers"]] == ["delivered"] * len(accepted)
    heard, log = model.requests[-1].text, machine.log(job_id)
    for text in (heard, log):
        assert [text.count(f"<steer {number}>") for number in range(100)] == [int(n in accepted) for n in range(100)]


@quick_agents
def test_a_steer_for_a_queued_job_goes_with_its_prompt_or_with_its_resume(machine, model, agent):
    first = machine.run("Plant a tree", agent=agent)
    machine.configure("max_concurrent = 1\n")
    blocker = machine.start("sleep 600")
    cancelled = machine.cli("resume", first["id"], "Prune it").stdout.strip()
    machine.cli("steer", cancelled, "Gently")
    machine.cli("cancel", cancelled)
    assert machine.show(cancelled)["steers"][0]["state"] == "undelivered"
    job_id = machine.cli("resume", cancelled).stdout.strip()
    machine.cli("steer", job_id, "And water it")
    machine.cli("cancel", blocker)
    machine.wait(job_id)
    assert "Prune it\n\nGently\n\nAnd water it" in model.requests[-1].text


def test_a_steer_that_is_undelivered_at_a_cancel_goes_with_the_resume(machine, model, agent):
    model.script(Run(GATED), Hold())
    job_id = machine.start("Build it", agent=agent)
    machine.wait_for_file(job_id, "started")
    machine.cli("steer", job_id, "Use tabs")
    machine.cli("cancel", job_id)
    model.script()
    machine.resume(job_id)
    assert model.requests[-1].text.count("Use tabs") == 1


def test_a_command_cannot_be_steered(machine):
    assert "cannot be steered" in machine.cli("steer", machine.start("sleep 600"), "Hurry", code=1).stderr
