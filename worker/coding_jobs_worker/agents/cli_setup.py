"""What the start of every agent's CLI has in common."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from coding_jobs.roles.catalog import Role, load_roles
from coding_jobs.roles.files import read_role_files, repository_role_files
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.skills import Skills
from coding_jobs_worker.sandbox.exec_client import MORE_VARIABLES

_MOST_LISTED = 200


def words_in(commands: Iterable[str]) -> list[str]:
    words = []
    for command in commands:
        with suppress(ValueError):
            words += shlex.split(command)
    return words


class CliSetup:
    def __init__(self, assignment: Assignment) -> None:
        assert assignment.launch.config_dir
        self._assignment = assignment
        self._launch, self._job, self._files = assignment.launch, assignment.job, assignment.files
        self._sandbox, self._users = assignment.sandbox, assignment.users_files
        self._user_dir = assignment.launch.config_dir
        self._deny_rules = self._users.deny_rules()
        self.skills = Skills(self._users, self._files)
        self._files.cli_home.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def has_web(self) -> bool:
        """A role that only reads runs as safe, and keeps the web tools that it names."""
        role = self._assignment.plan.role
        is_named = bool(role and {"webfetch", "websearch"} & set(map(str.lower, role.tools or [])))
        is_wanted = self._files.may_write or is_named
        return self._job.permission_level == "full" or (is_wanted and self._job.sandbox == "auto")

    def _roles(self) -> list[Role]:
        """To offer as subagents."""
        home = self._files.home
        repositorys = {
            path: text
            for project in self._users.projects
            for path, text in repository_role_files(project.source).items()
            if Path(path).resolve().suffix.lower() == ".md" and self._users.may_follow(Path(path))
        }
        folders = [home.config_file.parent / "roles"]
        folders += [self._files.user_home / ".claude/agents"] * (
            self._launch.driver != "claude-code" and not self._job.by_member
        )
        return list(load_roles(repositorys, read_role_files(*folders)).usable.values())

    def _among_commands(self, argv: list[str], variables: dict[str, str]) -> tuple[list[str], dict[str, str]]:
        """How the CLI starts an MCP server so that it runs in the commands' sandbox."""
        self._files.lend_programs(argv)
        if self._job.by_member:  # whose commands could read its variables there, which are the operator's
            return argv, variables
        through = [str(self._sandbox.commands.relay), *argv]
        return through, variables | {MORE_VARIABLES: " ".join(variables)}

    def _report(self, **more: Iterable[str]) -> None:
        """For `show`."""
        skills = self.skills
        kinds = {"skills": skills.skills, "commands": skills.commands, "subagents": skills.subagents, **more}
        kinds["deny rules"] = [each.file for each in self._deny_rules]
        brief = self._assignment.progress.brief
        loaded = {
            kind: [brief(name, 200) for name in dict.fromkeys(names)][:_MOST_LISTED] for kind, names in kinds.items()
        }
        self._assignment.progress.say("note", "", loaded={kind: names for kind, names in loaded.items() if names})
