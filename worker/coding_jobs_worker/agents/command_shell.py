"""The shell that we give a CLI which has no sandbox of its own. It keeps the CLI's rights from its commands."""

import os
import shlex
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from coding_jobs.confinement import HAS_NAMESPACES
from coding_jobs.confinement.bubblewrap import nested_wrapper
from coding_jobs_worker.agents.driver import Assignment

# OpenCode does not ask before a command that names no program, such as `> file`.
_TAKE_PERMIT = """for permit in {folder}/* ''; do
  [ "$permit" ] || {{ echo 'This command needs approval, which was not asked for.' >&2; exit 126; }}
  case "$(cat "$permit" 2>/dev/null; echo .)" in . | "$2.") rm "$permit" 2>/dev/null && break; esac
done"""


class CommandShell:
    def __init__(self, assignment: Assignment, needs_permits: bool) -> None:
        """With `needs_permits`, it runs only a command that `permit` has been given."""
        self._assignment = assignment
        self._needs_permits = needs_permits
        self.path = assignment.files.given / "bin/bash"

    def write(self, only_for_the_cli: Mapping[str, str], private: list[Path]) -> None:
        """Commands get the job's variables back in place of `only_for_the_cli`, and cannot see `private`."""
        launch, sandbox = self._assignment.launch, self._assignment.sandbox
        search_path = launch.environment["PATH"]
        bash = shutil.which("bash", path=search_path) or "/bin/sh"
        hidden = [name for name in launch.hidden_variables if name.isidentifier()]
        restored = {name: launch.environment.get(name) for name in only_for_the_cli if name not in hidden}
        variables = {name: value for name, value in restored.items() if value} | sandbox.command_environment
        confine = nested_wrapper(private, search_path) if sandbox.is_on and HAS_NAMESPACES else []
        lines = [
            "#!/bin/sh",
            f'[ "$1" = -c ] || exec {shlex.quote(bash)} "$@"',  # the CLI's own launcher may be a bash script
            *([_TAKE_PERMIT.format(folder=shlex.quote(str(self.path.parent / "permits")))] * self._needs_permits),
            shlex.join(["unset", *hidden, *only_for_the_cli]),
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items() if name.isidentifier()),
            f'exec {shlex.join([*confine, bash])} "$@"\n',
        ]
        os.chmod(sandbox.give("bin/bash", "\n".join(lines)), 0o700)

    def permit(self, command: str | None) -> None:
        """None stands for the next command, whatever it is."""
        if self._needs_permits:
            self._assignment.sandbox.give(f"bin/permits/{uuid.uuid4().hex}", command or "")
