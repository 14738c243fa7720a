"""demo, doctor, flower, help and completion."""

import base64
import json
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.support.capabilities import quick_agents
from tests.support.machine import AGENTS
from tests.support.programs import need, path_without
from tests.support.waiting import until


@quick_agents
def test_demo_needs_no_login_and_leaves_the_users_installation_alone(own_machine, agent):
    own_machine.home.config_file.unlink()
    shown = own_machine.cli("demo", "--agent", agent, cwd=own_machine.folder).stdout
    assert "The model is scripted" in shown
    assert "+    check_email(email)" in shown
    assert "2 files +10 -0" in shown
    assert not own_machine.home.state.exists()


def test_doctor_deep_runs_a_job_through_each_cli(own_machine):
    need(*(program for programs in AGENTS.values() for program in programs))
    states = {finding["name"]: finding["state"] for finding in own_machine.json("doctor", "--deep")}
    for name in ("git", "redis", "config", "sandbox", *AGENTS, *(f"{agent} job" for agent in AGENTS)):
        assert states[name] == "ok"


def test_doctor_names_each_problem_with_its_fix(own_machine):
    need("claude")
    own_machine.configure("max_concurent = 2", scripted_agents=False)
    path = path_without(own_machine.folder / "bin", "bwrap", "codex")
    shown = own_machine.cli("doctor", env={"PATH": path}, code=1).stdout
    for fix in ("max_concurrent?", "install bubblewrap", "claude auth login", "npm install -g @openai/codex"):
        assert fix in shown


def test_flower_needs_its_login_shows_jobs_and_really_terminates(machine):
    earlier = machine.run("echo the answer", "--name", "An earlier job")["id"]
    flower = machine.spawn("flower", "--port", "0")
    try:
        address = urlsplit(flower.stdout.readline().strip())
        assert address.hostname == "127.0.0.1"
        login = {
            "Authorization": "Basic " + base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
        }

        def call(path, method="GET", headers=login):
            request = Request(f"http://127.0.0.1:{address.port}/api/{path}", headers=headers, method=method)
            return json.load(build_opener(ProxyHandler({})).open(request))

        def task(job_id):
            found = call("tasks").get(job_id, {})
            return found.get("name"), found.get("state"), found.get("result")

        with pytest.raises(HTTPError, match="401"):
            call("tasks", headers={})
        assert task(earlier) == ("An earlier job", "SUCCESS", "the answer")
        job_id = machine.start("echo halfway; sleep 600", "--name", "A long job")
        until(lambda: task(job_id) == ("A long job", "PROGRESS", "halfway"))
        call(f"task/revoke/{job_id}?terminate=true", "POST")
        machine.wait(job_id, "cancelled")
        assert machine.processes_of(job_id) == []
        until(lambda: task(job_id)[1] == "CANCELLED")
        failed = machine.run("false", status="failed")["id"]
        until(lambda: task(failed)[1] == "FAILURE")
    finally:
        flower.kill()
        flower.communicate()


def test_help_is_grouped(machine):
    shown = machine.cli("--help").stdout
    assert shown.index("Jobs") < shown.index("resume") < shown.index("This machine") < shown.index("doctor")
    assert "--permission-level" in machine.cli("start", "--help").stdout


def test_the_shell_completes_commands_and_job_ids(machine):
    job_id = machine.run("true")["id"]
    for words, expected in (("coding-jobs res", "resume"), (f"coding-jobs show {job_id[:-2]}", job_id)):
        asking = {"_CODING_JOBS_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert machine.cli(env=asking).stdout.split() == [expected]
