"""Approvals and questions. Without a sandbox every agent must ask before a command, which makes that the test case."""

import time
from concurrent.futures import ThreadPoolExecutor

from coding_jobs.errors import Refused
from coding_jobs.testing import Ask, Call, Run, Say, Write, usage_limit
from tests.support.capabilities import OUTSIDE_EDITS, QUESTIONS, agents_with, only
from tests.support.programs import need
from tests.support.terminal import Terminal
from tests.support.waiting import until

COUNT = 'python3 -c \'print(1, file=open("count", "a"))\''
one_agent = only("claude-code")


def start_asking(machine, agent, *arguments):
    job_id = machine.start("Count", "--ask", *arguments, agent=agent, env=machine.without_sandbox())
    return job_id, machine.request_of(job_id)


def next_request(machine, earlier):
    return until(lambda: next((r for r in machine.api.requests() if r["id"] != earlier["id"]), None))


def wait_until_suspended(machine, job_id):
    until(lambda: machine.show(job_id)["reason"] == "unanswered")
    assert machine.show(job_id)["status"] == "waiting"
    assert machine.processes_of(job_id) == []


def test_an_approval_parks_only_that_job_and_a_denial_lets_it_go_on(machine, model, agent):
    model.script(Run(COUNT), Run(COUNT), Say("Counted."))
    job_id, request = start_asking(machine, agent)
    assert machine.show(job_id)["status"] == "waiting"
    assert request["id"] in machine.show(job_id)["waiting_for"]
    assert f"| $ {COUNT}\n" in machine.cli("requests").stdout
    machine.run("true")
    machine.cli("approve", request["id"])
    second = next_request(machine, request)
    machine.cli("approve", request["id"], code=1)
    machine.cli("deny", job_id, "Once is enough")
    job = machine.wait(job_id)
    assert machine.committed(job, "count") == "1"
    assert job["denied"] == [second["title"]]
    assert "Once is enough" in model.requests[-1].text
    assert machine.json("requests") == []


def test_a_suspended_job_goes_on_in_its_session_and_the_approval_covers_one_identical_request(machine, model, agent):
    machine.configure('suspend_after = "1s"\n')
    model.script(Write("before.txt", "x\n"), Run(COUNT))
    job_id, request = start_asking(machine, agent)
    wait_until_suspended(machine, job_id)
    suspended = machine.show(job_id)
    assert machine.changed_files(suspended) == ["before.txt"]
    model.script(Run(COUNT), Run(COUNT))
    machine.cli("approve", job_id)
    next_request(machine, request)
    assert "The user has approved this" in model.requests[-1].text
    job = machine.json("cancel", job_id)
    assert job["session_id"] == suspended["session_id"]
    assert machine.committed(job, "count") == "1"
    assert (len(job["attempts"]), job["request"]) == (2, None)
    assert "recap" not in str(job["warnings"])


@agents_with(QUESTIONS)
def test_a_question_waits_even_without_ask_and_the_answer_reaches_the_model(machine, model, agent):
    model.script(Ask("Which colour?", ("Red", "Blue")), Say("Noted."))
    job_id = machine.start("Paint it", agent=agent)
    request = machine.request_of(job_id)
    assert (request["kind"], request["title"], request["options"]) == ("question", "Which colour?", ["Red", "Blue"])
    assert "coding-jobs answer" in machine.cli("approve", job_id, code=2).stderr
    machine.cli("answer", job_id, "Mauve", code=1, env={"CODING_JOBS_JOB": job_id})
    machine.cli("answer", job_id, "Ochre")
    machine.wait(job_id)
    assert "Ochre" in model.requests[-1].text


@one_agent
def test_no_answer_to_several_questions_is_lost_in_a_suspension(machine, model, agent):
    machine.configure('suspend_after = "2s"\n')
    options = [{"label": label, "description": label} for label in ("2", "4", "8")]
    questions = [{"question": text, "header": "Q", "multiSelect": False, "options": options} for text in ("A?", "B?")]
    model.script(Call("AskUserQuestion", {"questions": questions}))
    job_id = machine.start("Paint it", agent=agent)
    first = machine.request_of(job_id)
    machine.api.respond(job_id, "answer", "Ochre")
    next_request(machine, first)
    wait_until_suspended(machine, job_id)
    machine.cli("answer", job_id, "3")
    machine.wait(job_id)
    assert ("Ochre" in model.requests[-1].text, "The user answers: 3" in model.requests[-1].text) == (True, True)


@only("codex")
def test_questions_asked_without_waiting_outlast_each_other_and_a_usage_limit(machine, model, agent):
    machine.configure('retry_after = "0.1s"\n')
    model.script(Ask("Which colour?"), Ask("Which size?"), usage_limit(times=1), Say("I wait."))
    job_id = machine.start("Paint it", agent=agent)
    assert machine.request_of(job_id)["title"] == "Which colour?\nWhich size?"
    machine.cli("answer", job_id, "Ochre, and big")
    assert len(machine.wait(job_id)["attempts"]) == 2


@agents_with(OUTSIDE_EDITS)
def test_a_request_for_an_edit_shows_its_diff(machine, model, agent):
    model.script(Write(f"{machine.folder}/outside.txt", "first\nsecond\n"))
    job_id, request = start_asking(machine, agent)
    assert f"{machine.folder}/outside.txt" in request["title"]
    assert "+first\n+second" in request["detail"]
    machine.cli("approve", job_id)
    machine.wait(job_id)
    assert (machine.folder / "outside.txt").read_text() == "first\nsecond\n"


@one_agent
def test_of_two_answers_at_once_one_wins(machine, model, agent):
    model.script(Run(COUNT))
    job_id, request = start_asking(machine, agent)

    def respond(response):
        try:
            return machine.api.respond(request["id"], response) and response
        except Refused:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(respond, ["approve", "deny"] * 4))
    assert machine.changed_files(machine.wait(job_id)) == ["count"] * (winner == "approve")


@one_agent
def test_always_covers_identical_requests_and_the_timeout_pauses(machine, model, agent):
    model.script(Run(COUNT), Run(COUNT), Run(f"{COUNT} other"))
    job_id, request = start_asking(machine, agent, "--timeout", "8s")
    time.sleep(8)  # the time that must not count
    machine.cli("approve", job_id, "--always")
    assert next_request(machine, request)["title"].endswith("other")
    machine.cli("deny", job_id)
    assert machine.committed(machine.wait(job_id), "count") == "1\n1"


@one_agent
def test_a_waiting_job_gives_up_its_slot_when_another_needs_it(machine, model, agent):
    machine.configure('max_concurrent = 1\nsuspend_after_when_busy = "1s"\n')
    model.script(Ask("Which colour?"))
    job_id = machine.start("Paint it", agent=agent)
    machine.request_of(job_id)
    machine.run("true")
    wait_until_suspended(machine, job_id)
    machine.cli("answer", job_id, "Ochre")
    machine.wait(job_id)
    assert "You asked: Which colour?\nThe user answers: Ochre" in model.requests[-1].text


@one_agent
def test_a_suspended_job_can_be_cancelled(machine, model, agent):
    machine.configure('suspend_after = "1s"\n')
    model.script(Run(COUNT))
    job_id, _ = start_asking(machine, agent)
    wait_until_suspended(machine, job_id)
    assert machine.json("cancel", job_id)["status"] == "cancelled"
    assert machine.json("requests") == []


@one_agent
def test_an_agent_that_dies_while_waiting_fails_the_job(machine, model, agent):
    model.script(Run(COUNT))
    job_id, _ = start_asking(machine, agent)
    machine.runner(job_id).children()[0].kill()
    assert machine.wait(job_id, "failed")["reason"] == "agent_crashed"


def test_safe_is_never_widened_by_an_approval(machine, model):
    need("codex", "bwrap")
    model.script(Write("a.txt", "a\n"))
    job = machine.run("Write", "--ask", "--permission-level", "safe", agent="codex")
    assert (job["changes"]["files"], len(job["denied"])) == (0, 1)


@one_agent
def test_run_asks_on_the_terminal(machine, model, agent):
    machine.env |= machine.without_sandbox()
    model.script(Run(COUNT), Ask("Which colour?", ("Red", "Ochre")), Say("Painted."))
    terminal = Terminal(machine, "run", "Count", "--agent", agent)
    terminal.read_until("Allow it?")
    terminal.type("yes please\n")
    terminal.read_until("Allow it?")
    terminal.type("y\n")
    terminal.read_until("Your answer:")
    terminal.type("2\n")
    assert "Painted." in terminal.finish()
    job = machine.json("list", "--limit", "1")[0]
    assert machine.committed(job, "count") == "1"
    assert "answered Ochre" in machine.log(job["id"])
