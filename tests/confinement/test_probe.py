"""What `doctor` says about the sandbox."""

import pytest

from coding_jobs.confinement.probe import diagnose
from tests.support.programs import path_without


def sandbox_finding(machine, code, **options):
    (finding,) = (each for each in machine.json("doctor", code=code, **options) if each["name"] == "sandbox")
    return finding["state"], finding["detail"]


def path_with_bwrap(machine, script):
    path = path_without(machine.folder / "bin", "bwrap")
    (machine.folder / "bin/bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (machine.folder / "bin/bwrap").chmod(0o755)
    return {"PATH": path}


def test_a_working_sandbox(machine):
    assert sandbox_finding(machine, 0) == ("ok", "auto and strict work")


def test_missing_packages_are_named_with_the_command_that_installs_them(machine):
    state, detail = sandbox_finding(machine, 1, env={"PATH": path_without(machine.folder / "bin", "bwrap")})
    assert state == "problem"
    assert "run `sudo " in detail
    assert detail.endswith(" bubblewrap`.")


def test_a_bubblewrap_that_does_not_start_is_quoted(machine):
    env = path_with_bwrap(machine, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    state, detail = sandbox_finding(machine, 1, env=env)
    assert state == "problem"
    assert "setting up uid map" in detail


@pytest.mark.parametrize(
    ("apparmor", "in_container", "fix"),
    [
        ("1\n", False, "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"),
        ("1\n", True, "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt"),
        ("0\n", False, "`sudo sysctl -w user.max_user_namespaces=15000`"),
    ],
)
def test_the_fix_fits_the_machine(tmp_path, apparmor, in_container, fix):
    (tmp_path / "switch").write_text(apparmor)
    if in_container:
        (tmp_path / "mark").touch()
    assert fix in diagnose("No permissions to create a new namespace", tmp_path / "switch", [tmp_path / "mark"])
