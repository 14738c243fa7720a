"""Fair shares, daily budgets, and each stated limit."""

from contextlib import ExitStack
from functools import reduce

from coding_jobs.credentials import MAX_SECRET_CHARACTERS, MOST_SECRETS
from coding_jobs.text import MAX_PROMPT_BYTES
from coding_jobs_dispatcher.gate import MAX_BODY_BYTES, MAX_TRANSFER_BYTES
from tests.support.machine import AGENTS
from tests.support.programs import need
from tests.support.waiting import until


def test_a_thousand_urgent_jobs_delay_anothers_first_by_one_free_slot(team):
    ann, bob = team.user("ann"), team.user("bob")
    job = team.spec(ann, "sleep 600", priority="high")
    flood = [
        each["id"]
        for each in team.call(ann.token, "POST", "/batches", {"jobs": [job] * 1000, "submitter": job["submitter"]}).json
    ]
    until(lambda: ann.api.status()["jobs"]["running"] == 2)
    his = team.start(bob, "sleep 600", priority="low")
    assert "it is next" in bob.show(his)["waiting_for"]
    ann.api.cancel(flood[0])
    until(lambda: bob.show(his)["status"] == "running")
    assert ann.api.status()["jobs"]["queued"] == 998
    store = team.hub.store
    for job_id in reversed(flood):
        store.cancel(job_id)


def test_a_users_daily_budget_holds_their_jobs_and_no_others(team):
    need(*AGENTS["claude-code"])
    ann, bob = team.user("ann"), team.user("bob")
    team.hub.configure('users."*".daily_max_tokens = 1\n')
    ann.wait(team.start(ann, "Go", agent="claude-code"))
    held = team.start(ann, "true")
    bob.wait(team.start(bob, "true"))
    assert f"for {ann.user} is used up" in ann.show(held)["waiting_for"]
    assert (len(ann.api.status()["holds"]), bob.api.status()["holds"], bob.api.status()["today"]["input_tokens"]) == (
        1,
        [],
        0,
    )
    team.hub.configure(f'users."*".daily_max_tokens = 1\nusers.{ann.user}.daily_max_tokens = 1_000_000\n')
    ann.api.cancel(team.start(ann, "true"))  # which spares the wait for the next sweep
    ann.wait(held)


def test_each_limit_is_refused_clearly_and_for_that_user_alone(team):
    ann, bob = team.user("ann"), team.user("bob")
    team.hub.configure("max_queued = 2\nmax_streams = 2\n")

    def refusal(answer):
        return answer.status, answer.json["error"]["message"]

    def refuses(answer, status, words):
        assert refusal(answer)[0] == status and words in refusal(answer)[1], answer

    queued = team.start(ann, "x" * MAX_PROMPT_BYTES, on="nowhere")
    refuses(team.try_to_start(ann, "x" * (MAX_PROMPT_BYTES + 1)), 422, "2 MB")
    deep = reduce(lambda inner, _: {"not": inner}, range(400), {})
    refuses(team.try_to_start(ann, "true", output_schema=deep), 422, "50 deep")
    refuses(team.try_to_start(ann, "true", output_schema={"title": "\ud800"}), 422, "not UTF-8")
    refuses(team.try_to_start(ann, "true", on="nowhere", best_of=2), 429, "max_queued")
    team.start(ann, "true", on="nowhere")
    refuses(team.try_to_start(ann, "true"), 429, "max_queued")
    team.start(bob, "true", on="nowhere")

    # The answer comes although no body ever does.
    refuses(team.call(ann.token, "POST", "/jobs", b"", {"Content-Length": MAX_BODY_BYTES + 1}), 413, "64 MB")
    push = f"/repositories/{ann.user}/{ann.sources[0]['id']}/git-receive-pack"
    refuses(team.call(ann.token, "POST", push, b"", {"Content-Length": MAX_TRANSFER_BYTES + 1}), 413, "10 GB")
    unannounced = b"%x\r\n%s" % (MAX_BODY_BYTES + 1, b" " * (MAX_BODY_BYTES + 1))
    refuses(team.call(ann.token, "POST", "/jobs", unannounced, {"Transfer-Encoding": "chunked"}), 413, "64 MB")

    with ExitStack() as streams:
        for token in (ann.token, ann.token, bob.token):
            assert streams.enter_context(team.send(token, "GET", "/api/v1/notices/feed?origin=chat")).status == 200
        refuses(team.call(ann.token, "GET", f"/jobs/{queued}/events"), 429, "max_streams")
    until(lambda: team.call(ann.token, "GET", f"/jobs/{queued}/events?follow=false").status == 200)

    refuses(team.call(ann.token, "PUT", "/secrets/big", {"value": "x" * (MAX_SECRET_CHARACTERS + 1)}), 422, "30000")
    keyring = team.keyring
    for number in range(MOST_SECRETS):
        keyring.set_secret(ann.user, f"s{number}", "any")
    refuses(team.call(ann.token, "PUT", "/secrets/more", {"value": "any"}), 429, "200 secrets")
    assert team.call(ann.token, "PUT", "/secrets/s0", {"value": "another"}).status == 200
