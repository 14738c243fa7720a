"""What auto blocks, how the job says so, and the settings that open it."""

import os
import socket
from pathlib import Path

from coding_jobs.testing import Call, Write
from coding_jobs_worker.sandbox.proxy import basic_login
from tests.support.capabilities import any_driver
from tests.support.machine import AGENTS, write_files
from tests.support.programs import need
from tests.support.shell import fetch, output_of, prompt_for, run_commands


def denial(job, subject):
    (line,) = (line for line in job["denied"] if subject in line)
    return line


@any_driver
def test_what_is_blocked_is_named_with_the_setting_that_then_allows_it(machine, any_agent, upstream, new_site):
    service, home = new_site(), machine.user_home
    upstream.pages["http://docs.example.test/"] = b"the docs"
    upstream.tunnels["secure.test:443"] = service.server_port
    write_files(home, {".aws/config": "the region\n", "data/kept": ""})
    commands = (
        "curl -sS http://docs.example.test/",
        "curl -sS --proxytunnel http://secure.test:443/tunnelled",
        f"curl -sS {service.url}/direct",
        f"cat {home}/.aws/config",
        f"touch {home}/data/new",
    )
    job = run_commands(machine, any_agent, "\n".join(commands))
    for host in ("docs.example.test:80", "secure.test:443", service.address):
        assert f'add "{host}" to allowed_hosts' in denial(job, host)
    assert "readable" in denial(job, f"{home}/.aws/config")
    assert "writable" in denial(job, f"{home}/data/new")
    assert service.visits == []
    assert not [target for target in upstream.targets if ".test" in target]
    assert not (home / "data/new").exists()

    hosts = f'allowed_hosts = ["*.example.test", "secure.test:443", "{service.address}"]\n'
    machine.configure(hosts + 'readable = ["~/.aws"]\nwritable = ["~/data"]\n')
    job = run_commands(machine, any_agent, "\n".join(commands))
    assert job["denied"] == []
    assert "the docs" in output_of(job)
    assert "the region" in output_of(job)
    assert service.targets == ["/tunnelled", "/direct"]
    assert (home / "data/new").exists()
    logins = {visit.headers.get("proxy-authorization") for visit in upstream.visits}
    assert logins == {basic_login("me", "proxy-password")}


def test_readable_opens_one_file_of_a_hidden_folder_and_not_for_writing(machine):
    write_files(machine.user_home, {".ssh/known_hosts": "a host\n", ".ssh/id": "hunter2\n"})
    machine.configure('readable = ["~/.ssh/known_hosts"]\n')
    job = run_commands(machine, "confined", "cat ~/.ssh/*; echo more >> ~/.ssh/known_hosts")
    assert "a host" in output_of(job)
    assert "hunter2" not in output_of(job)
    assert (machine.user_home / ".ssh/known_hosts").read_text() == "a host\n"


def test_the_editing_tool_can_use_a_writable_folder(machine, agent):
    (machine.user_home / "data").mkdir()
    machine.configure('writable = ["~/data"]\n')
    machine.run(prompt_for(machine, agent, then=[Write(f"{machine.user_home}/data/new", "new\n")]), agent=agent)
    assert (machine.user_home / "data/new").read_text() == "new\n"


@any_driver
def test_a_job_has_its_own_processes_and_temp_folder_and_the_users_tools(machine, any_agent, profile, tmp_path):
    write_files(machine.user_home, {".local/bin/tool": "#!/bin/sh\necho the tool ran\n"})
    (machine.user_home / ".local/bin/tool").chmod(0o755)
    if profile == "strict":
        machine.configure('readable = ["~/.local/bin"]\n')
    job = run_commands(
        machine,
        any_agent,
        f"tool; mkdir -p {tmp_path} && touch {tmp_path}/new; mktemp; readlink /proc/self/ns/pid",
        options=["--sandbox", profile],
        env={"PATH": f"{machine.user_home}/.local/bin:{machine.env['PATH']}"},
    )
    *_, temporary_file, namespace = output_of(job).splitlines()
    assert "the tool ran" in output_of(job)
    assert temporary_file.startswith("/tmp/")
    assert not Path(temporary_file).exists()
    assert list(tmp_path.iterdir()) == []
    assert namespace.startswith("pid:")
    assert namespace != str(Path("/proc/self/ns/pid").readlink())


def test_the_cli_reaches_its_vendor_by_name_and_its_commands_do_not(machine, model, agent, upstream):
    upstream.tunnels["vendor.test:80"] = model.server_port
    for settings in (machine.home.config_file, *machine.user_home.glob(".*/*.toml")):
        settings.write_text(settings.read_text().replace(model.url, "http://vendor.test"))
    job = run_commands(machine, agent, fetch("http://vendor.test/from-a-command"))
    assert "allowed_hosts" in denial(job, "vendor.test:80")
    assert "from-a-command" not in str(upstream.targets)


def test_claude_codes_reading_tool_can_use_a_readable_folder_but_never_reaches_its_login(machine, model):
    need(*AGENTS["claude-code"])
    write_files(machine.user_home, {"notes.txt": "open-words", ".claude/.credentials.json": '{"a": "hunter2"}'})
    machine.configure(f'readable = ["{machine.user_home}"]\n')
    paths = [f"{machine.user_home}/{name}" for name in ("notes.txt", ".claude/.credentials.json")]
    reads = [Call("Read", {"file_path": path}) for path in paths]
    machine.run(prompt_for(machine, "claude-code", f"cat {paths[1]}", then=reads), agent="claude-code")
    assert "open-words" in model.requests[-1].text
    assert "hunter2" not in model.requests[-1].text


def test_a_socket_in_another_users_private_folder_does_not_stop_a_job(machine):
    private = machine.folder / "private"
    private.mkdir(mode=0o700)
    with socket.create_server(str(private / "agent.sock"), family=socket.AF_UNIX):
        if os.getuid() == 0:  # only root can see such a socket, and only root can set this up
            os.chown(private, 65534, 65534)
        assert machine.run("echo ran", agent="confined")["result"] == "ran"


def test_under_safe_a_cli_reaches_no_allowed_host(machine, agent, new_site):
    service = new_site()
    machine.configure(f'allowed_hosts = ["{service.address}"]\n')
    prompt = prompt_for(machine, agent, f"curl -s {service.url}; {fetch(service.url)}")
    machine.run(prompt, "--permission-level", "safe", agent=agent)
    assert service.visits == []


@any_driver
def test_in_the_users_checkout_a_job_cannot_make_settings_for_later_jobs(machine, any_agent):
    before = set(os.listdir(machine.repo))
    commands = "touch made; echo 'setup = \"x\"' > .coding-jobs.toml; mkdir -p .claude; echo {} > .claude/settings.json"
    job = run_commands(machine, any_agent, commands, options=["--workspace", "current"])
    assert (set(os.listdir(machine.repo)) - before, job["changes"]["files"]) == ({"made", "output.txt"}, 2)


def test_no_credential_shows_through_an_unusual_login_or_moved_folders(machine):
    home, index = machine.user_home, "https://me@corp.test:hunter2@pkgs.test/simple"
    secrets = dict.fromkeys([".config/gcloud/credentials.db", "data/keyrings/login"], "hunter2\n")
    settings = {
        ".pip/pip.conf": f"index-url = {index}\n",
        ".bunfig.toml": 'registry = { url = "u", token = "hunter2" }',
    }
    write_files(home, secrets | settings)
    env = {"XDG_CONFIG_HOME": f"{home}/config", "XDG_DATA_HOME": f"{home}/data", "PIP_INDEX_URL": index}
    seen = output_of(run_commands(machine, "confined", "grep -rs -e hunter -e pkgs ~; env | grep INDEX", env=env))
    assert (seen.count("https://pkgs.test/simple"), "hunter2" in seen) == (2, False)


def test_under_strict_linked_and_missing_folders_and_a_commit_work(machine):
    home, link = machine.user_home, machine.folder / "linked-home"
    link.symlink_to(home)
    write_files(home, {"versions/1/tool": "the tool\n"})
    (home / "sdk").symlink_to("versions/1")
    machine.configure('readable = ["~/sdk"]\nwritable = ["~/out"]\n')
    commands = "touch ~/x ~/out/kept && git commit -q --allow-empty -m x && cat ~/sdk/tool"
    job = run_commands(machine, "confined", commands, options=["--sandbox", "strict"], env={"HOME": str(link)})
    assert ("the tool" in output_of(job), (home / "out/kept").exists(), (home / "x").exists()) == (True, True, False)
