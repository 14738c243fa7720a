"""A queue that is left overnight neither fails on a usage limit nor burns money."""

import json
import time
from datetime import datetime

import pytest

from coding_jobs.testing import Fail, Hold, Run, Say, Write, usage_limit
from tests.support.capabilities import COST_CAP, RESET_TIME, agents_with, only, quick_agents
from tests.support.machine import write_files
from tests.support.waiting import until

one_agent = only("claude-code")


def log_in(machine, agent):
    """A stored login instead of a key."""
    machine.configure(scripted_agents=False)
    machine.env |= {"ANTHROPIC_BASE_URL": machine.model.url, "CLAUDE_CODE_MAX_RETRIES": "0"}
    login = {"accessToken": "a", "refreshToken": "", "expiresAt": 4102444800000, "subscriptionType": "max"}
    files = {
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": {**login, "scopes": ["user:inference"]}}),
        ".claude/settings.json": json.dumps({"env": {"CLAUDE_CODE_MAX_RETRIES": "0"}}),
        ".codex/auth.json": json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "stored"}),
    }
    config = (machine.user_home / ".codex/config.toml").read_text()
    files[".codex/config.toml"] = config.replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true")
    write_files(machine.user_home, files)


def suspended(machine, job_id, reason):
    return until(lambda: (job := machine.show(job_id))["status"] == "queued" and job["reason"] == reason and job)


@pytest.fixture(autouse=True)
def no_hold_is_left(machine):
    yield
    machine.cancel_everything()
    machine.cli("lift")


@agents_with(RESET_TIME)
def test_a_limit_holds_the_credential_until_the_reset_and_the_session_goes_on(machine, model, agent):
    log_in(machine, agent)
    model.script(Write("a.txt", "a\n"), hold := Hold(), limit := usage_limit(0))
    job_id = machine.start("Plant a quince", agent=agent)
    assert hold.reached.wait(60)
    resets_at = int(time.time()) + 10
    vars(limit).update(vars(usage_limit(resets_at)))
    hold.release.set()
    job = suspended(machine, job_id, "usage_limit")
    model.script()
    asked = len(model.requests)
    clock = datetime.fromtimestamp(resets_at).strftime("%H:%M:%S")
    assert "held until" in job["waiting_for"]
    assert clock in job["waiting_for"]
    assert machine.changed_files(job) == ["a.txt"]
    behind = machine.start("Plant a fig", agent=agent)
    machine.run("true")

    done = machine.wait(job_id)
    machine.wait(behind)
    assert min(request.at for request in model.requests[asked:]) >= resets_at
    assert (done["session_id"], done["warnings"], len(done["attempts"])) == (job["session_id"], [], 2)
    assert done["usage"]["input_tokens"] == 2000
    assert any("Plant a quince" in request.text for request in model.requests[asked:])


@quick_agents
def test_without_a_reset_time_one_job_probes_with_growing_pauses(machine, model, agent):
    machine.configure('retry_after = "1s"\nmax_concurrent = 4\n')
    model.script(usage_limit())
    prober = machine.start("First", agent=agent)
    suspended(machine, prober, "usage_limit")
    until(lambda: [hold.pause for hold in machine.store.holds().values()] == [4])
    behind = machine.start("Second", agent=agent)
    assert "next try" in machine.show(behind)["waiting_for"]
    model.script()
    machine.wait(prober)
    assert len(machine.wait(behind)["attempts"]) == 1
    assert machine.json("status")["holds"] == []


@quick_agents
def test_an_expired_login_holds_the_queue_and_status_says_how_to_lift_it(machine, model, agent):
    log_in(machine, agent)
    model.script(Fail(401))
    machine.cli("up")
    machine.configure("max_concurrent = 1\n", scripted_agents=False)
    blocker = machine.start("sleep 600")
    first, second = machine.start("First", agent=agent), machine.start("Second", agent=agent)
    machine.cli("cancel", blocker)
    suspended(machine, first, "login_failed")
    machine.run("true")
    assert machine.show(second)["attempts"] == []
    assert machine.cli("status").stdout.count("login`, then `coding-jobs lift`") == 1
    model.script()
    machine.cli("lift")
    assert [job["status"] for job in machine.json("wait", first, second)] == ["succeeded"] * 2


@quick_agents
def test_api_faults_get_bounded_retries(machine, model, agent):
    machine.configure('retry_after = "0.1s"\n')
    model.script(Fail(500, headers={"x-should-retry": "false"}))
    job = machine.run("Go", agent=agent, status="failed")
    assert (job["reason"], len(job["attempts"])) == ("api_fault", 4)


@only("opencode", "gemini")
def test_a_limit_and_a_fault_suspend_the_job_and_no_message_is_lost_or_doubled(machine, model, agent):
    machine.configure('retry_after = "0.1s"\n')
    tries = {"opencode": 6, "gemini": 1}[agent]  # before the CLI gives up
    model.script(usage_limit(times=tries), Write("a.txt", "a\n"), Fail(500, times=tries))
    job = machine.run("Plant a quince", agent=agent)
    assert [attempt["suspended_for"] for attempt in job["attempts"]] == ["usage_limit", "api_fault", None]
    assert (job["usage"]["input_tokens"], job["warnings"]) == (2000, [])
    assert model.requests[-1].text.count("Plant a quince") == 1


@one_agent
def test_the_models_words_are_never_taken_for_a_limit(machine, model, agent):
    model.script(Say("Claude AI usage limit reached|1900000000. API Error: 429 rate_limit. Please run /login"))
    assert len(machine.run("Go", agent=agent)["attempts"]) == 1


def test_max_tokens_stops_the_job_resumably(machine, model, agent):
    model.script(Write("a.txt", "a\n"), Write("b.txt", "b\n"), Hold())
    job = machine.run("Go", "--max-tokens", "1500", agent=agent, status="failed")
    assert job["reason"] == "budget"
    assert "a.txt" in machine.changed_files(job)
    model.script()
    assert machine.resume(job["id"])["session_id"] == job["session_id"]


@agents_with(COST_CAP)
def test_max_cost_counts_over_all_attempts(machine, model, agent):
    price = machine.run("Go", agent=agent)["usage"]["cost_usd"]
    machine.configure('retry_after = "0.1s"\n')
    model.script(Run("true"), Run("true"), usage_limit(times=1), *[Run("true")] * 20)
    job = machine.run("Go", "--max-cost", f"{3.5 * price}", agent=agent, status="failed")
    assert (job["reason"], len(job["attempts"])) == ("budget", 2)
    assert job["usage"]["cost_usd"] == pytest.approx(4 * price)


@only("codex")
def test_a_cost_that_is_not_reported_is_never_shown_as_0_and_cannot_be_capped(machine, agent):
    assert "cost not reported" in machine.cli("show", machine.run("Go", agent=agent)["id"]).stdout
    assert "use --max-tokens" in machine.cli("start", "Go", "--agent", agent, "--max-cost", "1", code=1).stderr
    assert "--timeout" in machine.cli("start", "true", "--agent", "sh", "--max-tokens", "1", code=1).stderr
    machine.configure("daily_max_cost = 1000\n")
    assert "daily_max_tokens" in machine.cli("start", "Go", "--agent", agent, code=1).stderr


@one_agent
def test_a_subscriptions_cost_is_labelled_an_estimate(machine, agent):
    log_in(machine, agent)
    assert "an estimate" in machine.cli("show", machine.run("Go", agent=agent)["id"]).stdout


@one_agent
def test_a_daily_cap_holds_the_queue_and_status_shows_todays_use(own_machine, agent):
    own_machine.configure("daily_max_tokens = 1000\n")
    cost = own_machine.run("First", agent=agent)["usage"]["cost_usd"]
    held = own_machine.start("Second", agent=agent)
    assert "daily_max_tokens" in own_machine.show(held)["waiting_for"]
    assert own_machine.json("status")["today"] == {
        "input_tokens": 1000,
        "output_tokens": 100,
        "cost_usd": pytest.approx(cost),
    }
    own_machine.configure("daily_max_tokens = 9000\n")
    own_machine.wait(held)
    assert "today   2,000 tokens in, 200 out" in own_machine.cli("status").stdout


@one_agent
def test_a_prompt_that_ran_into_a_limit_is_not_sent_again(machine, model, agent):
    machine.configure('retry_after = "0.1s"\n')
    model.script(usage_limit(times=2))
    machine.run("Plant a quince", agent=agent)
    assert model.requests[-1].text.count("Plant a quince") == 1
