"""Where a checkout's submodules come from. Each becomes a linked worktree of a repository that is on this machine."""

import hashlib
import posixpath
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from coding_jobs.git import ASK_COMMON_DIR, Git, GitError
from coding_jobs.home import Home
from coding_jobs.models import Root, Submodule
from coding_jobs.text import one_line


def gitlink(repository: Git, commit: str, path: str) -> str | None:
    fields = (repository.ask("ls-tree", "-z", commit, "--", f":(literal){path}") or "").split()
    return fields[2] if fields[:1] == ["160000"] else None


def _declared(repository: Git, commit: str) -> Iterator[tuple[str, str, str]]:
    """The name, path and URL of each."""
    listing = repository.try_to("config", "-z", "--blob", f"{commit}:.gitmodules", "--list") or ""
    values = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    for key, path in values.items():
        if key.startswith("submodule.") and key.endswith(".path"):
            name = key.removeprefix("submodule.").removesuffix(".path")
            if values.get(f"submodule.{name}.update") != "none":
                yield name, path.rstrip("/"), values.get(f"submodule.{name}.url", "")


class SubmoduleFinder:
    def __init__(self, home: Home, root: Root, environment: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._home = home
        self._root = root
        self._environment = environment
        self._warn = warn

    def find(self) -> list[Submodule]:
        """Parents first. Read from the commit that the user gave, since we fetch with the user's own logins."""
        return list(self._below(Path(self._root.git_dir), self._root.submitted, ""))

    def _git(self, git_dir: Path) -> Git:
        git = Git(self._home.worktrees, git_dir=git_dir, environment=self._environment)
        git.environment["GIT_PROTOCOL_FROM_USER"] = "0"  # the same protocols as `git submodule` allows
        return git

    def _below(self, git_dir: Path, commit: str, prefix: str) -> Iterator[Submodule]:
        parent = self._git(git_dir)
        for name, path, url in _declared(parent, commit):
            if not (wanted := gitlink(parent, commit, path)):
                continue
            url = parent.ask("config", f"submodule.{name}.url") or url
            if url.startswith(("./", "../")):
                origin = parent.ask("config", "remote.origin.url") or self._root.repo
                scheme, separator, rest = origin.rpartition("://")
                url = scheme + separator + posixpath.normpath(posixpath.join(rest, url))
            try:
                source = self._source(Path(self._root.repo, prefix, path), url, wanted)
            except GitError as error:
                self._warn(
                    f"The submodule {prefix}{path} is empty, since it cannot be fetched: {one_line(str(error), 300)}"
                )
                continue
            yield Submodule(path=prefix + path, git_dir=str(source))
            yield from self._below(source, wanted, f"{prefix}{path}/")

    def _source(self, users_checkout: Path, url: str, commit: str) -> Path:
        """The user's own copy if there is one, so that nothing is copied and what the agent commits is at hand."""
        source = self._home.modules / hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        if (users_checkout / ".git").exists():
            git = Git(users_checkout, environment=self._environment)
            source = Path(git(*ASK_COMMON_DIR))
        elif not source.exists():
            self._home.modules.mkdir(exist_ok=True)
            self._git(source)(
                "init", "--quiet", "--bare", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}"
            )
            self._git(source)("config", "remote.origin.url", url)
        repository = self._git(source)
        if not repository.has_commit(commit):
            repository(
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-write-fetch-head",
                "--",
                url,
                f"{commit}:refs/coding-jobs/{commit}",
            )
        return source
