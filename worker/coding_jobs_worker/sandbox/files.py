"""The folders of one job, and the layout that its profile gives them."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from coding_jobs.agents.environment import CERTIFICATE_VARIABLES
from coding_jobs.confinement import Layout
from coding_jobs.confinement.bubblewrap import SYSTEM_FOLDERS
from coding_jobs.confinement.secrets import credential_paths, our_secrets
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import Plan
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.sandbox.steering_files import SteeringFiles

_OWN_MOUNTS = ("/dev", "/proc", "/tmp")


class JobFiles:
    def __init__(self, home: Home, job: Job, plan: Plan) -> None:
        self._home = home
        self._job = job
        self._plan = plan
        self.is_strict = job.sandbox == "strict"
        self.may_write = job.permission_level != "safe"
        self.user_home = Path(plan.launch.environment["HOME"])
        workspace = Workspace(home, job, plan.host_environment)
        self.worktree = workspace.path
        self.steering = SteeringFiles(self.worktree)
        self.checkouts = [
            each for root in job.roots for each in (workspace.worktree(root), *workspace.submodules(root))
        ]
        self.git_dirs = [each.git_dir for each in self.checkouts]
        self.scratch = home.scratch / job.id
        self.given = self.scratch / "given"  # what we write for the agent; it can only read this
        self.private_state = home.sessions / job.worktree_id  # under strict, the CLI's own folder
        self.cache = home.cache_of(job.owner, job.roots[0].git_dir)
        self.opened = [self._expanded(path) for path in plan.access.readable]
        extra = [self._expanded(path) for path in plan.access.writable]
        self.writable = [self.cache, *extra] if self.may_write else []
        credentials = credential_paths(plan.host_environment) + credential_paths(plan.launch.environment)
        self._credentials = [path for path in dict.fromkeys(credentials) if path not in self.opened + self.writable]

    @property
    def secrets(self) -> list[Path]:
        return [path for path in self._credentials + our_secrets(self._home) if path.exists()]

    def layout(self, temp: Path) -> Layout:
        home, launch = self._home, self._plan.launch
        layout = Layout(
            cwd=self.worktree,
            temp=temp,
            whole_machine=not self.is_strict,
            writable=[self.worktree, *self.writable] if self.may_write else [],
            protected=[*(each.path / ".git" for each in self.checkouts if each.exists), self.given],
            hidden=[path for path in self._credentials if path not in launch.provider_folders],
            readable=[
                self.worktree,
                *self.opened,
                *launch.provider_folders,
                *self._programs(),
                *self._borrowed_objects(),
            ],
        )
        layout.hidden += [*our_secrets(home), home.caches]
        layout.writable.append(temp)  # Codex looks up where /tmp is mounted from, and expects to find it there
        repos = [Path(root.repo) for root in self._job.roots]
        if not self.is_strict:
            layout.readable += [self.user_home, *repos]
            layout.protected += self.git_dirs
            if self._job.workspace == "current" and self.may_write:
                layout.protected += self.steering.hold()
        else:
            private_home = temp.with_name(f"{temp.name}-home")
            private_home.mkdir()
            layout.private[self.user_home] = private_home
            layout.hidden.append(home.worktrees)
            # A checkout that holds HOME, or our own folder, would bring all of that back in.
            repos = [
                repo for repo in repos if not self.user_home.is_relative_to(repo) and not home.data.is_relative_to(repo)
            ]
            folders = {*repos, *self.git_dirs}
            layout.throwaway = [folder for folder in folders if folders.isdisjoint(folder.parents)]
        return layout

    def is_hidden(self, path: Path) -> bool:
        """Whether something that exists is out of a command's sight, and `readable` is the way to show it."""
        path = Path(os.path.normpath(path))
        shown = [self.worktree, *self.git_dirs, *self.opened, *self.writable]
        if not os.path.lexists(path) or any(map(path.is_relative_to, shown)):
            return False
        if any(map(path.is_relative_to, self._credentials)):
            return True
        shown += [Path(self._job.repo), self._home.data, *self._programs(), *map(Path, (*SYSTEM_FOLDERS, *_OWN_MOUNTS))]
        return self.is_strict and not any(map(path.is_relative_to, shown))

    def hidden_folder_of(self, program: str) -> Path | None:
        """Where on the user's PATH a program lies that a command could not find."""
        found = shutil.which(program, path=self._plan.launch.environment["PATH"])
        return Path(found).parent if found and self.is_hidden(Path(found)) else None

    def _expanded(self, path: str) -> Path:
        return self.user_home / path[2:] if path.startswith("~/") else Path(path)

    def _programs(self) -> Iterator[Path]:
        """What the job needs in order to start, wherever that lies: in /tmp, say, or under strict in HOME."""
        launch = self._plan.launch
        folders = [Path(launch.argv[0]).parent, Path(launch.argv[0]).resolve().parent]
        search_path = [Path(entry) for entry in launch.environment["PATH"].split(os.pathsep) if entry]
        if self.is_strict:
            # The agents' own sandboxes, and a CLI that is a script, need these.
            folders += [entry for entry in search_path if any((entry / n).exists() for n in ("node", "bwrap", "socat"))]
        else:
            folders += search_path
            yield from search_path  # by its own name too, which may be a link in /run or /tmp
        for folder in folders:
            packages = next((parent for parent in reversed(folder.parents) if parent.name == "node_modules"), None)
            is_environment = (folder.parent / "pyvenv.cfg").exists() or (folder.name == "bin" and not self.is_strict)
            yield packages or (folder.parent if is_environment else folder)
        named = [*launch.argv, *(launch.environment.get(name, "") for name in CERTIFICATE_VARIABLES)]
        yield from (Path(word) for word in named if word.startswith("/") and os.path.isfile(word))

    def _borrowed_objects(self) -> Iterator[Path]:
        for git_dir in self.git_dirs:
            if (alternates := git_dir / "objects/info/alternates").exists():
                yield from (git_dir / "objects" / line for line in alternates.read_text().splitlines())
