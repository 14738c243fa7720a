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
