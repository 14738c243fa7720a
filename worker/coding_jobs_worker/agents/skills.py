"""The user's and the repository's skills, commands and subagents, gathered where a job's CLI finds them."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from coding_jobs.disk import remove_folder
from coding_jobs_worker.agents.users_files import UsersFiles
from coding_jobs_worker.sandbox.files import JobFiles

SKILL = "SKILL.md"
_DEEPEST = 4
Places = Sequence[Path | str]  # a folder of the user's, or one in each repository; the first to have a name wins


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(Path(entry) for entry in os.scandir(folder) if not entry.name.startswith("."))
    return []


def _is_new(folder: Path, seen: set[Path]) -> bool:
    """Links can lead in circles."""
    is_new = os.path.isdir(folder) and folder.resolve() not in seen
    seen.update([folder.resolve()] if is_new else [])
    return is_new


def _skills_in(folder: Path, seen: set[Path], depth: int = 1) -> Iterator[Path]:
    for entry in _entries(folder):
        if os.path.isfile(entry / SKILL):
            yield entry
        elif depth < _DEEPEST and entry.name != "node_modules" and _is_new(entry, seen):
            yield from _skills_in(entry, seen, depth + 1)


def _files_in(folder: Path, seen: set[Path], depth: int = 1) -> Iterator[Path]:
    for entry in _entries(folder):
        if depth < _DEEPEST and _is_new(entry, seen):
            yield from _files_in(entry, seen, depth + 1)
        elif entry.suffix in (".md", ".toml") and os.path.isfile(entry) and entry.resolve().suffix == entry.suffix:
            yield entry


class Skills:
    def __init__(self, users: UsersFiles, files: JobFiles) -> None:
        self._users = users
        self._files = files
        self.skills: dict[str, Path] = {}  # each as the job sees it
        self.commands: dict[str, Path] = {}
        self.subagents: dict[str, Path] = {}
        self.expandable: set[str] = set()  # further names that the CLI knows, such as those of plugins' commands

    def _folders(self, places: Places) -> Iterator[tuple[Path, bool]]:
        """Each with whether it is the user's own."""
        for place in places:
            if isinstance(place, Path):
                yield from [(place, True)] if self._users.settings_dir else []
            else:
                projects = self._users.projects
                folders = (each.source / inner / place for each in projects for inner in each.folders[::-1])
                yield from ((folder, False) for folder in folders if folder.is_dir() and self._is_narrow(folder))

    def gather_skills(self, places: Places, target: Path) -> None:
        """The user's are linked, and shown where they are, since a skill may name its own files by their path."""
        remove_folder(target)
        target.mkdir(parents=True)
        self._files.lent.append(target)
        for folder, is_users in self._folders(places):
            found = [skill for skill in _skills_in(folder, set()) if skill.name not in self.skills]
            if is_users and found:
                self.lend(folder)
            for skill in found:
                if is_users and self.lend(skill):
                    self._files.lent += [each for each in _entries(skill) if each.is_symlink() and self._may_lend(each)]
                    with suppress(FileExistsError):
                        (target / skill.name).symlink_to(skill.resolve())
                elif self._may_copy(skill / SKILL, skill.resolve()):
                    self._copy(skill, target / skill.name, skill.resolve(), set())
                    self._point_at_copy(skill, target / skill.name)
                if (target / skill.name / SKILL).exists():
                    self.skills[skill.name] = target / skill.name

    def _point_at_copy(self, skill: Path, copy: Path) -> None:
        """One that the worktree lacks may name its own files by their path in the repository."""
        for project in (each for each in self._users.projects if skill.is_relative_to(each.source)):
            inner = skill.relative_to(project.source)
            if (copy / SKILL).exists() and not (project.worktree / inner / SKILL).exists():
                path = rb"(?<![\w/])(\./)?" + re.escape(os.fsencode(f"{inner}/"))
                (copy / SKILL).write_bytes(re.sub(path, lambda _: os.fsencode(f"{copy}/"), (copy / SKILL).read_bytes()))

    def lend(self, folder: Path) -> bool:
        """Show a folder of the user's to the job, unless it is a link to one that holds far more."""
        if is_narrow := self._may_lend(folder):
            self._files.lent.append(folder)
        return is_narrow

    def _is_narrow(self, folder: Path) -> bool:
        wider = [self._files.user_home, *self._files.secrets, *(each.source for each in self._users.projects)]
        return not any(path.resolve().is_relative_to(folder.resolve()) for path in wider)

    def _may_lend(self, path: Path) -> bool:
        return self._is_narrow(path) and not self._files.is_secret(path.resolve())

    def _may_copy(self, file: Path, skill: Path) -> bool:
        """`skill` is where that really lies. A skill may be a link to anywhere, but not to a folder that holds more."""
        real = file.resolve()
        if not os.path.isfile(real) or self._files.is_secret(real, by_name=False):
            return False
        return (
            real.name == SKILL
            or (real.is_relative_to(skill) and self._is_narrow(skill))
            or self._users.may_follow(file)
        )

    def _copy(self, folder: Path, target: Path, skill: Path, seen: set[Path]) -> None:
        target.mkdir(parents=True, exist_ok=True)
        seen.add(folder.resolve())
        for entry in _entries(folder) if self._is_narrow(folder) else [folder / SKILL]:
            if not os.path.isdir(entry):
                with suppress(OSError):
                    if self._may_copy(entry, skill):
                        shutil.copyfile(entry, target / entry.name)
                        (target / entry.name).chmod(0o700 if os.access(entry, os.X_OK) else 0o600)
            elif self._is_near(entry, skill) and _is_new(entry, seen):
                self._copy(entry, target / entry.name, skill, seen)

    def _is_near(self, folder: Path, skill: Path) -> bool:
        near = [skill.parent, *(each.source for each in self._users.projects)]
        return any(map(folder.resolve().is_relative_to, near)) or self._users.may_follow(folder)

    def copy_folder(self, folder: Path, target: Path, without: Sequence[str]) -> None:
        """One of the user's. What is no text for the CLI is linked instead, since it can be large."""
        remove_folder(target)
        target.mkdir(parents=True)
        self.lend(folder)
        for entry in (entry for entry in _entries(folder) if entry.name not in without):
            if any(_files_in(entry, set())) and entry.name != "node_modules":
                shutil.copytree(entry, target / entry.name, ignore_dangling_symlinks=True)
            else:
                (target / entry.name).symlink_to(entry)

    def gather_commands(self, places: Places, target: Path | None = None) -> None:
        """With a `target`, for a CLI that expands them itself."""
        self.commands = self._gather_files(places, target)

    def gather_subagents(self, places: Places, target: Path | None = None) -> None:
        self.subagents = self._gather_files(places, target)

    def _gather_files(self, places: Places, target: Path | None) -> dict[str, Path]:
        found: dict[str, Path] = {}
        if target:
            remove_folder(target)
        for folder, is_users in self._folders(places):
            for file in _files_in(folder, set()):
                inner = file.relative_to(folder)
                name = ":".join(inner.with_suffix("").parts)
                if name not in found and (is_users or self._users.may_follow(file)):
                    found[name] = file
                    if target:
                        (target / inner).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(file, target / inner)
        return found

    def names_of(self, plugin: Path) -> Iterator[str]:
        yield from (skill.name for skill in _skills_in(plugin / "skills", set()))
        yield from (file.stem for file in _files_in(plugin / "commands", set()))
