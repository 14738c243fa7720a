"""What the tests of review, merge and pr share."""

from tests.support.machine import write_files

LINES = "".join(f"line {number}\n" for number in range(20))


def state(machine):
    return (
        machine.git("for-each-ref", "refs/heads"),
        machine.git("status", "--porcelain"),
        machine.git("worktree", "list"),
    )


def blocked(machine, *arguments):
    """The message of a merge that must leave everything as it was."""
    before = state(machine)
    message = machine.cli("merge", *arguments, code=1).stderr
    assert state(machine) == before
    return message


def reviewed(machine):
    return {job["id"]: job for job in machine.json("review") if job["repo"].startswith(str(machine.folder))}


def install(path, script):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


def with_gh(machine):
    """A remote that has main, and variables under which `gh` notes its last call."""
    machine.git("init", "--bare", machine.folder / "remote.git")
    machine.git("remote", "add", "origin", f"file://{machine.folder}/remote.git")
    machine.git("push", "origin", "main")
    install(machine.folder / "bin/gh", f'echo "$@" > {machine.folder}/call; echo https://forge.test/1')
    return {"PATH": f"{machine.folder}/bin:{machine.env['PATH']}"}


def files_in(checkout):
    paths = {str(path.relative_to(checkout)): path for path in checkout.rglob("*")}
    return {name: path.read_text() for name, path in paths.items() if path.is_file() and name.split("/")[0] != ".git"}
