"""Signing in, the checks on a browser's requests, and the routes for operators."""

import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from coding_jobs.errands import Errand, Query
from coding_jobs.store.errands import errand_key
from tests.support.landing import install
from tests.support.waiting import until
from tests.web.filling import add_events
from tests.web.visitor import Visitor, next_event


@pytest.fixture
def visitor(machine):
    return Visitor(machine)


def test_a_link_works_once_and_signing_out_ends_the_session_and_its_stream(machine, visitor):
    assert all(flag in visitor.set_cookie.lower() for flag in ("httponly", "samesite=strict"))
    again = visitor.send("GET", f"/sign-in?{visitor.link.query}", Cookie=None)
    assert (again.status, again.headers["set-cookie"]) == (401, None)
    assert visitor.cookie.partition("=")[2] not in " ".join(machine.store.redis.keys("cj:web:*"))
    assert visitor.send("GET", "/review", Cookie=None).headers["location"] == "/sign-in?next=%2Freview"
    assert "cannot sign in another" in visitor.api("/sign-in-links", {}, 403)
    for wanted, reached in {"/review": "/review", "//other.test": "/", "/%5Cother.test": "/", "https://a": "/"}.items():
        code = machine.api.sign_in_link(None, None)["code"]
        assert visitor.send("GET", f"/sign-in?code={code}&next={wanted}").headers["location"] == reached

    stream = visitor.open("GET", "/api/v1/live")
    next_event(stream, "stale")
    assert visitor.send("POST", "/sign-out").status == 303
    machine.start("true")
    assert b"cards" not in stream.read()
    visitor.api("/jobs", status=401)


def test_other_names_and_other_sites_are_refused(machine, visitor):
    policy = visitor.send("GET", "/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    bearer = f"Bearer {machine.home.secret('api-token')}"
    for path in ("/", "/sign-in", "/api/v1/jobs"):
        assert visitor.send("GET", path, Host="other.test", Origin=None, Authorization=bearer).status == 403
        assert visitor.send("GET", path, Host="localhost:1", Origin=None).status == 200
    for origin in ("http://other.test", "http://127.0.0.1:1", "null", "http://[", None):
        assert visitor.send("POST", "/api/v1/notices/read", [], Origin=origin).status == 403
    assert visitor.send("POST", "/api/v1/notices/read", []).status == 200
    assert visitor.send("GET", "/api/v1/jobs", Origin=None, Sec_Fetch_Site="same-site").status == 403
    assert visitor.send("GET", "/static/any/%2e%2e/pages.py").status == 404

    link = machine.json("dashboard", "--no-open", "--url", "https://Tunnel.test")
    assert link["url"].startswith("https://Tunnel.test/sign-in?code=") and link["port"] == visitor.link.port
    assert visitor.send("GET", "/", Host="tunnel.test", Origin=None).status == 200


def test_dashboard_opens_a_browser_and_moves_and_shuts_its_port(machine, visitor):
    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    opened = machine.folder / "opened"
    install(machine.folder / "browser", f'echo "$1" > {opened}.part; mv {opened}.part {opened}')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "choose another" in machine.cli("dashboard", "--no-open", "--port", port, code=1).stderr
    printed = machine.cli("dashboard", "--port", port, env={"BROWSER": str(machine.folder / "browser")}).stdout
    assert printed.startswith(f"http://127.0.0.1:{port}/")
    assert until(lambda: opened.exists() and opened.read_text()) == printed
    until(lambda: not is_open(visitor.link.port))
    machine.cli("dashboard", "--close")
    assert not is_open(port)


def test_operators_get_health_and_metrics(machine, visitor):
    assert visitor.send("GET", "/healthz", Cookie=None).status == 200
    assert visitor.send("GET", "/metrics", Cookie=None).status == 401
    machine.run("exit 1", status="failed")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(visitor.send("GET", "/metrics").text)
        for sample in family.samples
    }
    assert samples["coding_jobs_jobs", "failed"] == machine.api.status()["jobs"]["failed"] > 0
    assert samples["coding_jobs_worker_up", "local"] == 1


def test_a_transcript_whose_log_is_deleted_has_what_redis_kept(machine, visitor):
    job_id = machine.run("true")["id"]
    add_events(machine, job_id, 300)
    machine.home.job_log(job_id).unlink()
    kept = [event["seq"] for event in machine.store.tail(job_id)]
    for query in ("", "after=0"):
        page = visitor.api(f"/jobs/{job_id}/transcript?{query}")
        assert ([event["seq"] for event in page["events"]], page["has_earlier"]) == (kept, False)
    assert kept[0] > 1


def test_an_errand_that_nobody_took_in_time_is_never_run(machine, visitor):
    errand_id, store = "er_" + "0" * 16, machine.store
    errand = Errand(key=errand_key("local", errand_id), user="local", task=Query(action="measure", ids=[]))
    store.send_errand("away", errand)
    store.redis.pexpire(errand.key, 0)
    assert store.take_errand("away") is None
    assert "did not take this up in time" in visitor.api(f"/errands/{errand_id}", status=404)


def test_a_merge_and_its_outcome_outlast_the_worker(machine, visitor):
    gate, worker = machine.folder / "gate", machine.service("worker")
    gate.touch()
    job = machine.run("echo x > new.txt", "--verify", f"echo checking; until [ -e {gate} ]; do sleep 0.02; done")
    gate.unlink()

    def kill_the_worker(line):
        if line == "checking":
            worker.kill()
            gate.touch()

    assert f"{job['id']} merged into main" in visitor.errand("merge", job["id"], on_line=kill_the_worker)["said"][0]
    assert (machine.repo / "new.txt").exists()
    assert machine.service("worker").pid != worker.pid
