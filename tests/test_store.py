"""The store's transitions, on a real Redis with no dispatcher or worker beside it."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from coding_jobs.home import Home
from coding_jobs.models import Advert, Attempt, Hold, Job, Notice, Request, Root, now
from coding_jobs.store import Store, Submission
from coding_jobs_cli.redis_server import configure_redis

ATTEMPT = Attempt(worker="w", machine="m", runner_pid=1, runner_started=0, started_at=now())
EVENT = json.dumps({"at": now(), "kind": "note", "text": "", "data": {}})


@pytest.fixture
def store(tmp_path):
    home = Home.at(tmp_path)
    home.create()
    with subprocess.Popen(configure_redis(home), stdout=subprocess.DEVNULL) as server:
        store = Store(home.redis_url())
        store.wait_until_up()
        store.set_slots("w", 2)
        store.heartbeat("w", Advert(machine="m", pid=1, labels=["here"]))
        yield store
        server.kill()


def submit(store, route="on:here", **fields):
    name = os.urandom(6).hex()
    root = Root(repo="/r", git_dir="/r/.git", admin_dir="/r/.git/w", submitted="0" * 40, base="0" * 40, branch=name)
    ids = {"id": f"cj_{name}", "first_id": f"cj_{name}", "worktree_id": f"wt_{name}"}
    job = Job(**ids, name=name, agent="a", prompt="p", timeout=1, created_at=now(), roots=[root], **fields)
    assert store.submit([Submission(job, "plan", "", f"{route} credential")])
    return job.id


def test_one_of_many_claims_wins_and_only_on_the_chosen_worker(store):
    job_id = submit(store)
    assert store.claim(job_id, ATTEMPT, "early") is None
    store.place()
    assert store.claim(job_id, ATTEMPT.model_copy(update={"worker": "other"}), "elsewhere") is None
    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(lambda n: store.claim(job_id, ATTEMPT, str(n)), range(8)))
    assert store.claim(job_id, ATTEMPT, winner.token).job.attempts == [ATTEMPT]


def test_only_the_holder_writes_a_repeat_changes_nothing_and_an_ending_is_final(store):
    job_id = submit(store)
    store.place()
    store.claim(job_id, ATTEMPT, "token")
    assert not store.record(job_id, "stale", [(3, EVENT)], {"status": "failed"})
    for _ in range(2):
        assert store.record(job_id, "token", [(3, EVENT), (4, EVENT)], {"status": "succeeded", "denied": []})
    assert not store.record(job_id, "token", [(5, EVENT)], {"status": "failed"})
    store.cancel(job_id)
    assert store.get(job_id).status == "succeeded"
    assert [event["seq"] for event in store.tail(job_id)] == [1, 2, 3, 4]
    assert store.held_by("w") == set()


def test_placement_fills_only_free_slots_skips_other_routes_and_takes_back_the_unclaimed(store):
    _, first, second, third = submit(store, route="elsewhere"), submit(store), submit(store), submit(store)
    assert [placement.job_id for placement in store.place()] == [first, second]
    assert store.place() == []
    store.claim(first, ATTEMPT, "token")
    assert [placement.job_id for placement in store.place(claim_seconds=0)] == [second]
    store.cancel(second)
    assert [placement.job_id for placement in store.place()] == [third]


def test_an_ending_leaves_one_notice_if_the_job_has_an_origin_or_channels_and_no_parent(store):
    quiet = [submit(store), submit(store, origin="chat", parent_id="cj_0")]
    heard = [submit(store, origin="chat", result="é" * 5000), submit(store, notify=["team"])]
    for job_id in 2 * (quiet + heard):
        store.cancel(job_id)
    notices = [notice for _, notice in store.notice_page("local", None, True, 0, 10)]
    assert [(notice.job_id, notice.status) for notice in notices] == [(job_id, "cancelled") for job_id in heard]
    assert notices[0].summary == f"{heard[0][3:]} — {'é' * 284}…"
    assert [notice for _, notice in store.notice_page("local", "chat", True, 0, 10)] == notices[:1]
    assert store.next_delivery("team").notice == notices[1]
    store.mark_read("local", [notices[0].id])
    assert store.notice_page("local", "chat", True, 0, 10) == []


def post(store, notice_id, **fields):
    store.post_notice(Notice(id=notice_id, kind="schedule", summary="s", next_command="c", created_at=now(), **fields))


def test_the_oldest_notice_makes_room_and_leaves_nothing_behind(store):
    post(store, "old", origin="gone", channels=["dead"])
    store.settle(store.next_delivery("dead"), "failed", "No answer.", 60)
    fill = "for n = 2, 20000 do redis.call('XADD', 'cj:notices:every', redis.call('INCR', KEYS[1]), 'id', n) end"
    store.redis.eval(fill, 1, "cj:notices:count")
    post(store, "new")
    assert [notice.id for _, notice in store.notice_page("local", None, True, 0, 10)] == ["new"]
    assert [key for key in store.redis.scan_iter() if re.search("old|gone|outbox(?!_wake)", key)] == []


def test_a_request_and_an_expired_login_are_each_reported_once(store):
    first, second = submit(store, origin="chat", parent_id="cj_0"), submit(store, origin="chat")
    store.place()
    for job_id in (first, second):
        store.claim(job_id, ATTEMPT, "token")
    request = Request(id="rq_1", job_id=first, kind="question", title="Which?", created_at=now())
    hold = Hold(credential="credential", agent="a", reason="login_failed", until=None, probing=False, pause=0)
    expired = {"status": "queued", "suspension": {"hold": hold}}
    for seq in (3, 4):
        store.record(first, "token", [(seq, EVENT)], {"status": "waiting", "request": request})
    for job_id in (second, first):
        store.record(job_id, "token", [(5, EVENT)], expired)
    probe = store.place()[0].job_id
    store.claim(probe, ATTEMPT, "again")
    assert store.record(probe, "again", [(9, EVENT)], expired)
    assert [
        (n.kind, n.job_id, n.status, n.next_command) for _, n in store.notice_page("local", "chat", True, 0, 10)
    ] == [
        ("request", first, "waiting", 'coding-jobs answer rq_1 "TEXT"'),
        ("login", second, "queued", "coding-jobs lift"),
    ]


def test_pages_cover_each_job_once(store):
    jobs = [submit(store) for _ in range(7)]
    for job_id in jobs[::2]:
        store.cancel(job_id)
    seen, cursor = [], None
    for _ in range(3):
        page, cursor = store.page(["queued", "cancelled"], 3, cursor)
        seen += [job.id for job in page]
    assert (seen, cursor) == (jobs[::-1], None)
