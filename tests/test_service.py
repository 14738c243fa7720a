"""The service managers are stand-ins that note their arguments. What a unit would run, the test runs."""

import plistlib
import shlex
import subprocess
from pathlib import Path

import pytest

from coding_jobs.home import Home
from coding_jobs_cli.service_managers import Launchd
from tests.support.machine import Machine
from tests.support.programs import PATH, need


def stand_in(folder, program, then=""):
    """A PATH that leads to it, and the file with its calls."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / program).write_text(f'#!/bin/sh\necho "$@" >> {folder}/calls\n{then}\n')
    (folder / "bin" / program).chmod(0o755)
    return f"{folder}/bin:{PATH}", folder / "calls"


def values(unit, setting):
    lines = [line.partition("=")[2] for line in unit.read_text().splitlines() if line.startswith(f"{setting}=")]
    return [shlex.split(line.replace("%%", "%")) for line in lines]


@pytest.fixture
def odd_machine(playground, model, request):
    machine = Machine(playground, model, playground / f'{request.node.name[:12]} 100%h "$x"')
    yield machine
    machine.shut_down()


def test_the_unit_brings_up_the_same_stack_and_a_restart_leaves_jobs_running(odd_machine):
    machine = odd_machine
    path, calls = stand_in(machine.folder, "systemctl")
    path += ":/odd \\ place"
    installed = machine.cli("service", "install", env={"PATH": f"{path}:relative", "A_KEY": "secret"})
    assert "loginctl enable-linger" in installed.stderr
    (unit,) = (machine.user_home / ".config/systemd/user").iterdir()
    assert calls.read_text().splitlines() == ["--user daemon-reload", f"--user enable --now {unit.name}"]
    assert values(unit, "KillMode") == [["process"]]
    variables = dict(entry.split("=", 1) for (entry,) in values(unit, "Environment"))
    assert variables == {"PATH": path, "LANG": "C.UTF-8", "CODING_JOBS_HOME": str(machine.home.data)}

    def systemd_runs(setting):
        ((program, *arguments),) = values(unit, setting)
        environment = {"HOME": str(machine.user_home), **variables}
        subprocess.run([program.removeprefix(":"), *arguments], env=environment, cwd="/", check=True)

    job_id = machine.start(f"echo started; until [ -e {machine.folder}/go ]; do sleep 0.05; done")
    machine.wait_for_line(job_id, "started")
    systemd_runs("ExecStop")
    systemd_runs("ExecStart")
    (machine.folder / "go").touch()
    assert len(machine.wait(job_id)["attempts"]) == 1

    assert machine.json("service", "uninstall", env={"PATH": path}) == {"file": str(unit), "installed": False}
    assert not unit.exists()
    assert calls.read_text().endswith(f"--user disable {unit.name}\n")


def test_systemd_finds_nothing_wrong_with_the_unit(odd_machine):
    need("systemd-analyze")
    path, _ = stand_in(odd_machine.folder, "systemctl")
    unit = Path(odd_machine.json("service", "install", env={"PATH": f"{path}:/odd \\ place"})["file"])
    environment = {"PATH": PATH, "SYSTEMD_UNIT_PATH": f"{unit.parent}:"}
    verified = subprocess.run(["systemd-analyze", "verify", unit], env=environment, capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr, verified.stderr


def test_a_failed_install_says_why_and_leaves_nothing(own_machine):
    path, _ = stand_in(own_machine.folder, "systemctl", then="echo Failed to connect to bus >&2; exit 1")
    assert "Failed to connect to bus" in own_machine.cli("service", "install", env={"PATH": path}, code=1).stderr
    assert not list(own_machine.user_home.rglob("*.service"))


def test_the_launchd_agent_replaces_an_earlier_one_and_leaves_its_processes_alone(tmp_path, monkeypatch):
    path, calls = stand_in(tmp_path, "launchctl", then='test "$1" = bootstrap')
    for name, value in {"PATH": path, "HOME": str(tmp_path), "CODING_JOBS_HOME": str(tmp_path / "a & <b>")}.items():
        monkeypatch.setenv(name, value)
    launchd = Launchd(Home.locate())
    agent = plistlib.loads(launchd.definition())
    assert agent["RunAtLoad"] and agent["AbandonProcessGroup"] and agent["ProgramArguments"][-1] == "up"
    assert agent["EnvironmentVariables"].items() >= {"PATH": path, "CODING_JOBS_HOME": f"{tmp_path}/a & <b>"}.items()
    launchd.enable()
    bootout, bootstrap = calls.read_text().splitlines()
    assert bootout.endswith(f"/{agent['Label']}")
    assert bootstrap.endswith(f"{tmp_path}/Library/LaunchAgents/{agent['Label']}.plist")
