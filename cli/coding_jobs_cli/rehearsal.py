"""A throwaway installation in which real agent CLIs work on a sample repository, led by the scripted model."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.testing import Run, Say, ScriptedModel, Step, Write

TASK = "Add input validation to the signup form"
_SIGNUP = """def sign_up(users: list[str], email: str) -> None:
    users.append(email)
"""
_VALIDATION = """import re


def check_email(email: str) -> None:
    if not re.fullmatch(r"[^@\\s]+@[^@\\s]+\\.[^@\\s]+", email):
        raise ValueError(f"{email!r} is not an email address")
"""
_CHECKED_SIGNUP = "from validation import check_email\n\n\n" + _SIGNUP.replace(":\n", ":\n    check_email(email)\n")
SCRIPT: list[Step] = [
    Run("cat signup.py"),
    Write("validation.py", _VALIDATION),
    Run(f"cat > signup.py <<'END'\n{_CHECKED_SIGNUP}END"),
    Say("sign_up now rejects a malformed email address; the check is in validation.py."),
]


class Rehearsal:
    def __init__(self, folder: Path, model: ScriptedModel, programs: dict[str, str]) -> None:
        self.model = model
        self._repo = folder / "signup-app"
        home = Home.at(folder / "jobs")
        # The agents must find none of the user's logins, settings or variables.
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "CODING_JOBS_HOME": str(home.data),
        }
        self._environment |= {
            name: os.environ[name] for name in ("TERM", "LANG", "NO_COLOR", "TZ") if name in os.environ
        }
        self._environment |= model.no_other_hosts()
        binaries = "".join(f"agents.{name}.binary = {json.dumps(program)}\n" for name, program in programs.items())
        home.create()
        home.config_file.write_text(model.set_up_agents(folder / "home") + binaries)
        self._repo.mkdir()
        (self._repo / "signup.py").write_text(_SIGNUP)
        git = Git(self._repo, environment=self._environment)
        git("init", "--quiet", "--initial-branch=main")
        git("add", ".")
        git(
            "-c",
            "user.name=coding-jobs",
            "-c",
            "user.email=coding-jobs@localhost",
            "commit",
            "-m",
            "Add the signup form",
        )

    def command(self, *arguments: str, capture: bool = True) -> subprocess.CompletedProcess[str]:
        argv = [sys.executable, "-P", "-m", "coding_jobs_cli", *arguments]
        return subprocess.run(argv, cwd=self._repo, env=self._environment, capture_output=capture, text=True)


@contextmanager
def rehearsal(programs: dict[str, str]) -> Iterator[Rehearsal]:
    """`programs` maps the name of each agent that will be used to its CLI."""
    with tempfile.TemporaryDirectory(prefix="coding-jobs-") as folder, ScriptedModel() as model:
        stage = Rehearsal(Path(folder).resolve(), model, programs)
        try:
            yield stage
        finally:
            stage.command("down", "--cancel")
