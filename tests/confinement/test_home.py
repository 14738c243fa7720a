"""What of the user's machine a job sees under auto."""

import os
from pathlib import Path

import pytest

from coding_jobs.confinement.toolchains import toolchains
from tests.support.capabilities import any_quick_agent
from tests.support.machine import write_files
from tests.support.shell import output_of, run_commands


def make_programs(folder, programs):
    write_files(folder, {name: f"#!/bin/sh\n{script}\n" for name, script in programs.items()})
    for name in programs:
        (folder / name).chmod(0o755)


@any_quick_agent
def test_a_job_has_the_toolchains_and_nothing_else_of_the_users(machine, any_agent):
    home = machine.user_home
    private = (".bashrc", "src/other/.env", "src/other/main.py", "bin/.env", ".local/share/app/db", "../srv/app/.env")
    write_files(
        home, dict.fromkeys(private, "hunter2") | {".pyenv/version": "3.9", ".cache/ms-playwright/chromium-1/x": "4"}
    )
    write_files(machine.repo, {".env": "hunter2"})
    other = machine.run("echo hunter2 > work")["worktree_path"]
    programs = {".pyenv/shims/snake": "cat ~/.pyenv/version; echo", "src/other/bin/own": "echo 1", "at-home": "echo 2"}
    make_programs(home, programs | {"dotfiles/linked": "echo 3"})
    (home / "bin/linked").symlink_to("../dotfiles/linked")
    path = ":".join([*(f"{home}/{name}" for name in (".pyenv/shims", "src/other/bin", "", "bin")), machine.env["PATH"]])
    commands = (
        f"snake; own; at-home; linked; cat $PLAYWRIGHT_BROWSERS_PATH/*/x; grep -rls hunter2 {machine.folder} {other}"
    )
    job = run_commands(machine, any_agent, commands, env={"PATH": path})
    assert output_of(job).split() == ["3.9", "1", "2", "3", "4"]


def test_readable_can_open_home_again_and_credentials_stay_hidden(machine):
    write_files(machine.user_home, {".bashrc": "shown\n", ".ssh/id": "hunter2"})
    machine.configure('readable = ["~/"]\n')
    job = run_commands(machine, "confined", "cat ~/.bashrc ~/.ssh/id 2>/dev/null; git commit -q --allow-empty -m x")
    assert output_of(job) == "shown\n"


def test_a_file_that_a_job_leaves_in_its_home_is_reported(machine):
    assert "~/out/report.md" in machine.run("mkdir ~/out; echo words > ~/out/report.md", agent="confined")["denied"][0]


@pytest.mark.parametrize(
    ("entry", "files", "shown"),
    [
        (".nvm/versions/node/v20/bin", [], ".nvm"),
        (".sdkman/candidates/java/current/bin", [], ".sdkman"),
        (".asdf/shims", [], ".asdf"),
        (".local/share/mise/installs/node/20/bin", [], ".local/share/mise"),
        ("miniforge/condabin", ["miniforge/conda-meta/x"], "miniforge"),
        ("brew/bin", ["brew/Cellar/x"], "brew"),
        ("sdk/go1/bin", ["sdk/go1/pkg/tool/x"], "sdk/go1"),
        (".cargo/bin", [".cargo/bin/rustup", ".rustup/x"], ".rustup"),
        (".local/bin", [".local/bin/uv", ".local/share/uv/python/x"], ".local/share/uv/python"),
        (".local/bin", [".local/lib/x"], ".local/lib"),
        ("src/other/bin", ["src/other/lib/modules/x", "src/other/pkg/tool/x", "src/other/.git"], "src/other/bin"),
        (".ssh", [".ssh/id"], None),
        (".config", [".config/app/x"], None),
        (".local/share", [".local/share/app/x"], None),
        ("src", ["src/project/.env"], None),
    ],
)
def test_what_an_entry_of_path_opens(tmp_path, entry, files, shown):
    (tmp_path / entry).mkdir(parents=True)
    write_files(tmp_path, dict.fromkeys(files, ""))
    found = toolchains({"HOME": str(tmp_path), "PATH": str(tmp_path / entry)}).shown
    inside = {str(path.relative_to(tmp_path)) for path in found if path.is_relative_to(tmp_path)}
    assert shown in inside if shown else not inside
    assert inside.isdisjoint({".", ".local", ".local/share", ".cargo", "src/other"})


def test_a_hook_runs_the_tool_that_it_names_in_the_users_checkout(machine):
    write_files(machine.repo, {".git/info/exclude": ".venv\n", ".venv/pyvenv.cfg": "", ".venv/lib/words": "Checked"})
    tool = machine.repo / ".venv/bin/tool"
    make_programs(
        machine.repo, {".venv/bin/tool": f"cat {tool.parent}/../lib/words", ".git/hooks/commit-msg": f'{tool} > "$1"'}
    )
    machine.cli("merge", machine.run("touch a", agent="confined")["id"])
    assert machine.git("log", "-1", "--format=%s") == "Checked"


def test_dirty_names_the_new_files_and_leaves_out_what_looks_like_a_key(machine):
    machine.commit({".worktreeinclude": "test.pem\n"})
    write_files(
        machine.repo, dict.fromkeys(["new.py", "api/.env.local", "id_ed25519", ".env.example", "test.pem"], "x")
    )
    started = machine.cli("start", "true", "--agent", "sh", "--dirty")
    assert "takes these untracked files: .env.example, new.py, test.pem." in started.stderr
    assert "looks like a secret: api/.env.local, id_ed25519; " in started.stderr
    worktree = Path(machine.wait(started.stdout.strip())["worktree_path"])
    assert {"new.py", "test.pem"} <= set(os.listdir(worktree)) - {"api", "id_ed25519"} == set(os.listdir(worktree))
