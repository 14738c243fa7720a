"""The folders of one job, and what of the machine its profile shows it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from coding_jobs.agents.environment import CERTIFICATE_VARIABLES
from coding_jobs.confinement import HAS_NAMESPACES, Layout
from coding_jobs.confinement.layout import SYSTEM_FOLDERS
from coding_jobs.confinement.secrets import credential_paths, looks_like_key_file, our_secrets
from coding_jobs.confinement.toolchains import Toolchains, needed_to_run, toolchains
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import Plan
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.sandbox.steering_files import SteeringFiles

_PACKAGE_FILES = ("package.json", "pyproject.toml", "setup.py")
_CLIS_FOLDERS = (".claude", ".codex", ".gemini", "opencode")
_OPEN_IN_THOSE = ("skills", "skill", "commands", "agents", "rules", "hooks", "scripts", "plugins", "extensions")
_SCRIPTS = (".sh", ".py", ".js", ".mjs", ".ts", ".md")
_OURS = ("wt_", "sp_", "check-wt_")
_OWN_MOUNTS = ("/dev", "/proc", "/tmp")


def users_checkouts(workspace: Workspace, environment: Mapping[str, str]) -> tuple[Path, ...]:
    """Their other worktrees too. One that holds HOME is hidden with that."""
    folders = {Path(path) for root in workspace.roots for path in (root.repo, root.git_dir)}
    folders |= {git_dir.parent for git_dir in folders if git_dir.name == ".git"}
    for root in workspace.roots:
        with suppress(OSError):
            for name in (name for name in os.listdir(f"{root.git_dir}/worktrees") if not name.startswith(_OURS)):
                folders.add(Path(Path(root.git_dir, "worktrees", name, "gitdir").read_text().strip()).parent)
    return tuple(
        sorted(each for each in folders - {workspace.path} if not Path(environment["HOME"]).is_relative_to(each))
    )


class JobFiles:
    def __init__(self, home: Home, job: Job, plan: Plan, is_check: bool = False) -> None:
        self.home = home
        self._job = job
        self._plan = plan
        self.is_confined = job.sandbox in ("auto", "strict")
        self.has_mounts = self.is_confined and HAS_NAMESPACES
        self.is_strict = job.sandbox == "strict"
        self.may_write = job.permission_level != "safe"
        self.user_home = Path(plan.launch.environment["HOME"])
        self.workspace = workspace = Workspace(home, job, plan.host_environment)
        self.worktree = workspace.path
        self.cwd = workspace.working_folder
        self.steering = SteeringFiles({self.worktree, self.cwd})
        self.checkouts = list(workspace.checkouts())
        self.scratch = home.scratch / job.id
        self.given = self.scratch / "given"  # what we write for the CLI; it can only read this
        self.shared = self.scratch / "shared"  # the same, and its commands can read it too
        self.cli_home = self.scratch / "cli"  # the CLI's own, and gone with the job
        self.private_state = home.sessions / job.worktree_id  # its sessions, where they are not in the user's folder
        self.cache = home.cache_of(job.owner, job.roots[0].git_dir, self.is_strict)
        self._users_checkouts = users_checkouts(workspace, plan.launch.environment)
        closed = self._users_checkouts if is_check else ()  # a check must see no other copy of the code
        self.opened = [path for path in map(self.expanded, plan.access.readable) if path not in closed]
        self._key_files: list[Path] = []
        self.lent: list[Path] = []  # the user's skills and the like
        extra = [path for path in map(self.expanded, plan.access.writable) if path not in closed]
        self.writable = [self.cache, *extra] if self.may_write else []
        credentials = credential_paths(plan.host_environment) + credential_paths(plan.launch.environment)
        self._credentials = [path for path in dict.fromkeys(credentials) if path not in self.opened + self.writable]
        self.tools = Toolchains([], [], {})
        if job.sandbox == "auto":
            self.tools = toolchains(plan.launch.environment, self._users_checkouts)

    @property
    def secrets(self) -> list[Path]:
        return [path for path in self._credentials if path.exists()]

    @property
    def has_own_home(self) -> bool:
        """An empty one, unless config.toml opens the user's."""
        is_open = any(map(self.user_home.is_relative_to, (*self.opened, *self.writable)))
        return not is_open and self.user_home not in map(Path, ("/", *_OWN_MOUNTS, *SYSTEM_FOLDERS))

    def layout(self, temp: Path) -> Layout:
        """What both of a job's sandboxes have."""
        home, opened = self.home, {*self.opened, *self.writable}
        layout = Layout(
            cwd=self.cwd,
            temp=temp,
            writable=[self.worktree, *self.writable] if self.may_write else [],
            protected=[*({each.path / ".git" for each in self.checkouts if each.exists} - {*self.writable})],
            hidden=[*self._credentials, *our_secrets(home), home.caches, home.worktrees, home.repositories],
            readable=[self.worktree, self.shared, *self.opened, *self.lent, *self.tools.shown, *self._programs()],
        )
        layout.hidden += [
            path for path in (*self._users_checkouts, *self.tools.hidden, *self._key_files) if path not in opened
        ]
        if self.has_own_home:
            layout.hidden.append(self.user_home)
        if self._job.workspace == "current" and self.has_mounts:  # commands get a copy without its passwords
            layout.hidden += [each.git_dir for each in self.checkouts]
        if self._job.workspace == "current" and self.may_write:
            layout.protected += self.steering.hold()
        return layout

    def is_secret(self, real: Path, by_name: bool = True) -> bool:
        """The user's skills and scripts lie among their CLI's secrets, and are none."""
        if by_name and looks_like_key_file(real.name):
            return True
        for closed in (folder.resolve() for folder in (*self._credentials, self.home.state, Path("/proc"))):
            if real.is_relative_to(closed):
                is_a_clis = closed.name in _CLIS_FOLDERS or closed == self._plan.launch.settings_dir
                inner = real.relative_to(closed).parts
                return not (is_a_clis and inner and (inner[0] in _OPEN_IN_THOSE or real.suffix in _SCRIPTS))
        return False

    def without_agents_folders(self, search_path: str) -> str:
        """For the CLI, which must run nothing that a command can write."""
        writable = [self.worktree, *self.writable] if self.may_write else []
        kept = (each for each in search_path.split(os.pathsep) if not any(map(Path(each).is_relative_to, writable)))
        return os.pathsep.join(kept)

    def is_hidden(self, path: Path) -> bool:
        """Whether something that exists is out of a command's sight, and `readable` is the way to show it."""
        path = Path(os.path.normpath(path))
        if not os.path.lexists(path) or any(map(path.is_relative_to, (self.worktree, self.home.data, *self.lent))):
            return False
        closed = [*self._credentials, *self._users_checkouts]
        shown = [*self.opened, *self.writable, *self.tools.shown, *self._programs()]
        shown += map(Path, (*SYSTEM_FOLDERS, *_OWN_MOUNTS))
        nearest = max(filter(path.is_relative_to, [*shown, *closed]), key=lambda each: len(each.parts), default=None)
        return nearest not in shown

    def hidden_folder_of(self, program: str) -> Path | None:
        """Where on the user's PATH a program lies that a command could not find."""
        found = shutil.which(program, path=self._plan.launch.environment["PATH"])
        return Path(found).parent if found and self.is_hidden(Path(found)) else None

    def expanded(self, path: str) -> Path:
        return self.user_home / path[2:] if path.startswith("~/") else Path(path)

    def named_in(self, words: list[str]) -> Iterator[Path]:
        """The files that a command line of the user's own names, each with its installation."""
        environment = self._plan.launch.environment
        for word in words:
            path = self.expanded(word.replace("${HOME}", "~").replace("$HOME", "~"))
            if path.is_absolute() and os.path.isfile(path):
                yield from needed_to_run(path, environment)

    def lend_programs(self, words: list[str]) -> None:
        """For a hook or a server that config.toml switches on. A script comes with its package, or else its folder."""
        for path in (path for path in self.named_in(words) if not self.is_secret(path.resolve())):
            self.lent.append(path)
            if path.is_file() and not any(map(path.resolve().is_relative_to, map(Path, SYSTEM_FOLDERS))):
                above = [folder for folder in path.resolve().parents[:3] if self._is_narrow(folder)]
                marked = (each for each in above if any((each / name).exists() for name in _PACKAGE_FILES))
                for folder in filter(None, [next(marked, None) or next(iter(above), None)]):
                    self.lent.append(folder)
                    self._key_files += [each for each in folder.iterdir() if looks_like_key_file(each.name)]

    def _is_narrow(self, folder: Path) -> bool:
        wide = [self.user_home / ".local/share", self.user_home / ".config", self.home.data, *self._credentials]
        holds_more = any(each.is_relative_to(folder) for each in (*wide, *self._users_checkouts))
        return not holds_more and not any(map(folder.is_relative_to, self._users_checkouts))

    def _programs(self) -> Iterator[Path]:
        """What the job needs in order to start, wherever that lies. A CLI may be a script for Node."""
        launch, search_path = self._plan.launch, self._plan.launch.environment["PATH"]
        helpers = [shutil.which(name, path=search_path) for name in ("node", "bash", "git") if self.is_strict]
        yield from self.named_in([*launch.argv, *filter(None, helpers)])
        certificates = (launch.environment.get(name, "") for name in CERTIFICATE_VARIABLES)
        yield from (Path(path) for path in certificates if path.startswith("/"))
