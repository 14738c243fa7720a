"""The CLIs' own tools for the web, and being asked about a host."""

import json
import subprocess
from pathlib import Path

from coding_jobs.testing import Call
from tests.support.capabilities import only
from tests.support.machine import write_files
from tests.support.shell import fetch, output_of, recorded
from tests.support.waiting import until


def fetching(agent, url):
    return {
        "claude-code": Call("WebFetch", {"url": url, "prompt": "Sum it up"}),
        "opencode": Call("webfetch", {"url": url, "format": "text"}),
        "gemini": Call("web_fetch", {"url": url}),
    }[agent]


@only("claude-code", "opencode", "gemini")
def test_a_page_is_fetched_only_from_a_host_that_commands_may_reach(machine, model, agent, upstream, new_site):
    machine.configure('allowed_hosts = ["open.test"]\n')
    upstream.tunnels["open.test:80"] = new_site().server_port
    model.script(fetching(agent, "https://docs.python.org/secret"), fetching(agent, "http://open.test/"))
    job = machine.run("Go", agent=agent)
    assert job["blocked"] == [{"setting": "allowed_hosts", "entry": "docs.python.org:443"}]
    assert "python" not in str(upstream.targets)
    assert "open.test" in str(upstream.targets)


@only("claude-code", "gemini")
def test_the_vendor_searches(machine, model, agent):
    model.script(Call("WebSearch" if agent == "claude-code" else "google_web_search", {"query": "quince"}))
    job = machine.run("Go", agent=agent)
    tools = json.dumps(model.requests[1].body["tools"])
    assert ("web_search_2" in tools or "googleSearch" in tools, job["denied"]) == (True, [])


@only("claude-code")
def test_a_role_keeps_its_web_tools_and_an_editing_tool_by_its_former_name(machine, model, agent):
    for name, tools in {"WebFetch": "Read, WebFetch", "Edit": "Read, MultiEdit"}.items():
        write_files(machine.repo, {".claude/agents/own.md": f"---\ndescription: x\ntools: {tools}\n---\nGo"})
        machine.run("Go", "--role", "own", agent=agent)
        assert {"WebFetch", "WebSearch", "Edit"} & {tool["name"] for tool in model.requests[-1].body["tools"]} == {name}


@only("codex")
def test_codex_is_offered_the_vendors_search_under_auto_alone(machine, model, agent):
    for profile in ("auto", "strict"):
        machine.run("Go", "--model", "gpt-5.5", "--sandbox", profile, agent=agent)
        assert ("web_search" in [tool["type"] for tool in model.requests[-1].body["tools"]]) == (profile == "auto")


def test_under_ask_a_blocked_host_is_a_request(machine, upstream):
    upstream.pages["http://yes.test/"] = b"the page"
    commands = "; ".join(fetch(f"http://{host}.test/") for host in ("yes", "yes", "no", "no"))
    job_id = machine.start(recorded(commands), "--ask", agent="confined")
    first = machine.request_of(job_id)
    assert first["title"] == "network access to yes.test:80"
    machine.cli("approve", first["id"])
    machine.wait_for_line(job_id, "the page")
    machine.cli("deny", machine.request_of(job_id)["id"])
    job = machine.wait(job_id)
    assert (output_of(job).count("the page"), upstream.targets) == (2, ["http://yes.test/"] * 2)
    assert job["blocked"] == [{"setting": "allowed_hosts", "entry": "no.test:80"}]


def test_a_request_for_a_host_goes_when_nothing_waits_for_it(machine, upstream):
    commands = "curl -s -m 1 http://one.test/; until [ -e go ]; do sleep 0.1; done; curl -s -m 1 http://two.test/; true"
    running = machine.spawn("run", "-", "--agent", "confined", "--json", stdin=subprocess.PIPE)
    running.stdin.write(commands)
    running.stdin.close()
    job_id = until(machine.api.requests)[0]["job_id"]
    until(lambda: machine.show(job_id)["denied"] and machine.show(job_id)["status"] == "running")
    Path(machine.show(job_id)["worktree_path"], "go").touch()
    job = machine.wait(job_id)
    assert ([each["entry"] for each in job["blocked"]], job["request"]) == (["one.test:80", "two.test:80"], None)
    assert running.wait() == 0
