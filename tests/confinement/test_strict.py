"""What strict adds to auto."""

from pathlib import Path

import pytest

from coding_jobs.testing import Run
from tests.support.capabilities import SHARED_SESSIONS, agents_with, any_driver, any_quick_agent, quick_agents
from tests.support.logins import EXPIRED_LOGINS
from tests.support.machine import Machine, write_files
from tests.support.shell import fetch, output_of, prompt_for, recorded, run_commands
from tests.support.waiting import until

STRICT = ("--sandbox", "strict")
# Settings that the user does not have yet, and that their next session would obey.
PLANTED = {
    "opencode": ["opencode.db"],
    "gemini": ["settings.json", "policies/new.toml"],
    "claude-code": ["settings.json", "agents/new.md"],
    "codex": ["hooks.json", "rules/new.rules"],
}


@any_quick_agent
def test_home_and_other_worktrees_are_hidden_and_only_the_jobs_branch_moves(machine, any_agent):
    machine.repo = machine.make_repo("home/project")
    write_files(machine.user_home, {"diary.txt": "private-words"})
    write_files(machine.folder, {"tools/compiler": "#!/bin/sh\n", "shown/data.txt": "shown-words\n"})
    (machine.folder / "tools/compiler").chmod(0o755)
    other = machine.run("echo private-words > work.txt")["worktree_path"]
    machine.configure(f'readable = ["{machine.folder}/shown"]\n')
    hidden = [f"{machine.user_home}/diary.txt", f"{other}/work.txt", f"{machine.folder}/tools/compiler"]
    commands = (
        *(f"cat {path}" for path in hidden),
        f"cat {machine.folder}/shown/data.txt; touch {machine.folder}/shown/new ~/new {machine.repo}/new",
        "echo work > work.txt; git add work.txt; git -c user.name=a -c user.email=a@localhost commit -m inside",
        "git branch made-inside; git log --format='log: %s' -1 made-inside; compiler",
    )
    path = f"{machine.folder}/tools:{machine.env['PATH']}"
    job = run_commands(machine, any_agent, "\n".join(commands), options=STRICT, env={"PATH": path})
    output = output_of(job)
    assert "private-words" not in output
    assert "shown-words" in output
    assert "log: inside" in output, output
    for path in [*hidden[:1], f"{machine.folder}/tools,"]:
        assert [line for line in job["denied"] if path in line and "readable" in line], job["denied"]
    assert list(machine.folder.rglob("new")) == []
    assert "made-inside" not in machine.git("branch")
    assert "inside" in machine.git("log", "--format=%s", job["branch"]).splitlines()
    assert machine.changed_files(job) == ["output.txt", "work.txt"]


def test_home_is_writable_and_lasts_for_one_job(machine):
    first = run_commands(machine, "confined", "echo note > ~/note; cat ~/note", options=STRICT)
    assert output_of(first) == "note\n"
    assert output_of(run_commands(machine, "confined", "ls ~/note 2>/dev/null", options=STRICT)) == ""
    assert not (machine.user_home / "note").exists()


def test_an_installation_inside_home_works_and_stays_hidden(playground, model, tmp_path):
    home = playground / tmp_path.name
    home.mkdir()
    machine = Machine(playground, model, home / "coding-jobs")
    machine.env["HOME"] = str(home)
    try:
        for profile in ("auto", "strict"):
            look = f"echo ran; cat {machine.home.state}/redis-password {machine.home.config_file} 2>/dev/null"
            assert output_of(run_commands(machine, "confined", look, options=["--sandbox", profile])) == "ran\n"
    finally:
        machine.shut_down()


@any_driver
def test_by_default_only_the_vendor_is_reached(machine, any_agent, upstream, new_site):
    registry = new_site()
    machine.commit({"Gemfile.lock": f"GEM\n  remote: {registry.url}/\n"})
    machine.configure('allowed_hosts = ["docs.test"]\n')
    job = run_commands(machine, any_agent, f"{fetch('http://docs.test/')}; {fetch(registry.url)}", options=STRICT)
    assert (registry.visits, upstream.visits) == ([], [])
    assert f'add "docs.test:80" to allowed_egress under [agents.{any_agent}]' in "".join(job["denied"])


@quick_agents
def test_an_empty_list_cuts_off_the_cli_too(machine, model, agent):
    machine.configure(f"agents.{agent}.allowed_egress = []\n")
    job_id = machine.start("Do the task", *STRICT, agent=agent)
    until(lambda: (job := machine.show(job_id))["attempts"] and job["status"] != "running")  # it waits for a retry
    job = machine.show(job_id)
    assert model.requests == []
    assert f'add "127.0.0.1:{model.server_port}" to allowed_egress' in job["denied"][0]


@any_quick_agent
def test_listed_hosts_are_reached(machine, model, any_agent, upstream, new_site):
    service = new_site()
    listed = ["docs.test", service.address, f"127.0.0.1:{model.server_port}"]
    machine.configure(f"agents.{any_agent}.allowed_egress = {listed}\n")
    job = run_commands(machine, any_agent, f"curl -s http://docs.test/ {service.url}", options=STRICT)
    assert (upstream.targets, service.targets, job["denied"]) == (["http://docs.test/"], ["/"], [])


def test_a_listed_name_with_a_private_address_needs_that_address_listed(machine, new_site):
    service = new_site()
    name = f"localhost:{service.server_port}"
    commands = (fetch(f"http://{name}/"), f"curl -s http://{name}/")
    machine.configure(f'agents.confined.allowed_egress = ["{name}"]\n')
    job = run_commands(machine, "confined", *commands, options=STRICT)
    assert service.visits == []
    assert "is a private address, which localhost resolves to" in job["denied"][0]
    machine.configure(f'agents.confined.allowed_egress = ["{name}", "{service.address}"]\n')
    run_commands(machine, "confined", *commands, options=STRICT)
    assert service.targets == ["/", "/"]


@any_driver
def test_cancel_and_resume_work_inside(machine, model, any_agent):
    prompt = prompt_for(machine, any_agent, "echo half > work.txt; sleep 600")
    first = machine.start(prompt, *STRICT, agent=any_agent)
    machine.wait_for_file(first, "work.txt")
    cancelled = machine.json("cancel", first)
    assert (cancelled["status"], machine.changed_files(cancelled)) == ("cancelled", ["work.txt"])
    assert machine.processes_of(first) == []
    job = machine.resume(first, prompt_for(machine, any_agent, "echo whole >> work.txt"))
    assert (job["sandbox"], job["session_id"], job["warnings"]) == ("strict", cancelled["session_id"], [])
    assert machine.committed(job, "work.txt") == "half\nwhole"


@agents_with(SHARED_SESSIONS)
def test_a_session_begun_under_auto_is_resumed_and_forked_under_strict(machine, model, agent):
    first = machine.run("Remember the word quince", agent=agent)
    resumed = machine.resume(first["id"], "Which word?", *STRICT)
    assert (resumed["sandbox"], resumed["session_id"], resumed["warnings"]) == ("strict", first["session_id"], [])
    assert "quince" in model.requests[-1].text

    # Under another id it is a session that no job started.
    foreign = first["session_id"][:-12] + "0" * 12
    (transcript,) = machine.user_home.rglob(f"*{first['session_id']}.jsonl")
    copy = Path(str(transcript).replace(first["session_id"], foreign))
    copy.write_text(text := transcript.read_text().replace(first["session_id"], foreign))
    fork = machine.run("Say it again", "--session-id", foreign, *STRICT, agent=agent)
    assert fork["session_id"] != foreign
    assert "quince" in model.requests[-1].text
    assert copy.read_text() == text


@pytest.mark.parametrize("setting", ["sandbox", "agents.confined.sandbox"])
def test_no_caller_can_lower_the_floor(machine, setting):
    write_files(machine.user_home, {"diary.txt": "private-words"})
    earlier = machine.run("true", agent="confined")
    machine.configure(f'{setting} = "strict"\nallow_full = true\n')
    look = recorded("cat ~/diary.txt")
    for lowering in (["start", look, "--agent", "confined"], ["resume", earlier["id"]]):
        assert "strict" in machine.cli(*lowering, "--sandbox", "auto", code=1).stderr
    jobs = [
        machine.run(look, agent="confined", env={"CODING_JOBS_SANDBOX": "auto"}),
        machine.json("run", look, "--agent", "confined", "--permission-level", "full"),
        machine.resume(earlier["id"], look),
    ]
    assert [(job["sandbox"], "private-words" in output_of(job)) for job in jobs] == [("strict", False)] * 3
    write_files(machine.repo, {".coding-jobs.toml": 'sandbox = "auto"\n'})
    assert ".coding-jobs.toml" in machine.cli("start", look, "--agent", "confined", code=2).stderr


def test_full_permissions_stay_inside_and_cannot_add_to_the_users_settings(machine, model, agent, new_site, upstream):
    login, _ = EXPIRED_LOGINS[agent](machine, new_site, upstream)
    with machine.home.config_file.open("a") as config:
        config.write("allow_full = true\n")
    planted = [login.parent / name for name in PLANTED[agent]]
    writes = "; ".join(f"mkdir -p {path.parent}; echo planted > {path}" for path in [*planted, machine.folder / "out"])
    model.script(Run(f"{writes}; touch ran"))
    job = machine.json("run", "Do the task", "--agent", agent, "--permission-level", "full", *STRICT)
    assert machine.changed_files(job) == ["ran"]
    assert [
        path for path in [*planted, machine.folder / "out"] if path.exists() and "planted" in path.read_text()
    ] == []


def test_a_job_without_confinement_shows_that(machine):
    job = machine.run("true", agent="sh")
    assert job["sandbox"] == "none"
    assert "sandbox none" in machine.cli("show", job["id"]).stdout
