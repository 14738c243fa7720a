"""The user's and the repository's skills, commands and subagents, gathered where a job's CLI finds them."""

import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from coding_jobs.confinement.secrets import looks_like_key_file
from coding_jobs.disk import remove_folder
from coding_jobs.errors import Refused
from coding_jobs.text import read_user_file
from coding_jobs_worker.agents.users_files import UsersFiles
from coding_jobs_worker.sandbox.files import JobFiles

_SKILL = "SKILL.md"
_DEEPEST = 4
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n.*?^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"""^name:[ \t"']*([\w:-]+)""", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\{\{args\}\}|\$([1-9])\b")
_INLINE_COMMAND = re.compile(r"!`[^`]+`|!\{.+\}")
Places = Sequence[Path | str]  # a folder of the user's, or one in each repository; the first to have a name wins


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(Path(entry) for entry in os.scandir(folder) if not entry.name.startswith("."))
    return []


def _skills_in(folder: Path, depth: int = 1) -> Iterator[Path]:
    for entry in filter(os.path.isdir, _entries(folder)):
        if os.path.isfile(entry / _SKILL):
            yield entry
        elif depth < _DEEPEST and entry.name != "node_modules":
            yield from _skills_in(entry, depth + 1)


def _files_in(folder: Path, depth: int = 1) -> Iterator[Path]:
    for entry in _entries(folder):
        if os.path.isdir(entry):
            yield from _files_in(entry, depth + 1) if depth < _DEEPEST else []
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
                yield from ((each.source / inner / place, False) for each in projects for inner in each.folders[::-1])

    def gather_skills(self, places: Places, target: Path) -> None:
        """The user's are linked, and shown where they are, since a skill may name its own files by their path."""
        remove_folder(target)
        target.mkdir(parents=True)
        self._files.lent.append(target)
        for folder, is_users in self._folders(places):
            found = [skill for skill in _skills_in(folder) if skill.name not in self.skills]
            if is_users and found:
                self.lend(folder)
            for skill in found:
                if is_users and self.lend(skill):
                    self._files.lent += [file for file in _entries(skill) if file.is_symlink()]
                    with suppress(FileExistsError):
                        (target / skill.name).symlink_to(skill.resolve())
                elif self._may_copy(skill / _SKILL, None):
                    self._copy(skill, target / skill.name, skill.resolve())
                if (target / skill.name / _SKILL).exists():
                    self.skills[skill.name] = target / skill.name

    def lend(self, folder: Path) -> bool:
        """Show a folder of the user's to the job, unless it is a link to one that holds far more."""
        if is_narrow := self._is_narrow(folder):
            self._files.lent.append(folder)
        return is_narrow

    def _is_narrow(self, folder: Path) -> bool:
        wider = [self._files.user_home, *self._files.secrets, *(each.source for each in self._users.projects)]
        return not any(path.resolve().is_relative_to(folder.resolve()) for path in wider)

    def _may_copy(self, file: Path, skill: Path | None) -> bool:
        """A repository's link may lead anywhere. Beyond the skill and the repository, only Markdown counts."""
        real, sources = file.resolve(), [each.source.resolve() for each in self._users.projects]
        is_near = any(map(real.is_relative_to, [*sources, *filter(None, [skill])])) and ".git" not in real.parts
        is_shy = looks_like_key_file(real.name) and not (skill and real.is_relative_to(skill))
        return (
            os.path.isfile(real) and (is_near or real.suffix == ".md") and not (is_shy or self._users.is_secret(real))
        )

    def _copy(self, folder: Path, target: Path, skill: Path, depth: int = 0) -> None:
        target.mkdir(parents=True, exist_ok=True)
        for entry in _entries(folder) if self._is_narrow(folder) else [folder / _SKILL]:
            if os.path.isdir(entry) and depth < 2 * _DEEPEST:
                self._copy(entry, target / entry.name, skill, depth + 1)
            elif self._may_copy(entry, skill if self._is_narrow(skill) else None):
                with suppress(OSError):
                    shutil.copy(entry, target / entry.name)

    def copy_folder(self, folder: Path, target: Path, without: Sequence[str]) -> None:
        """One of the user's. What is no text for the CLI is linked instead, since it can be large."""
        remove_folder(target)
        target.mkdir(parents=True)
        self.lend(folder)
        for entry in (entry for entry in _entries(folder) if entry.name not in without):
            if any(_files_in(entry)) and entry.name != "node_modules":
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
            for file in _files_in(folder):
                inner = file.relative_to(folder)
                name = ":".join(inner.with_suffix("").parts)
                if name not in found and (is_users or self._may_copy(file, folder.resolve())):
                    found[name] = file
                    if target:
                        (target / inner).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(file, target / inner)
        return found

    def names_of(self, plugin: Path) -> Iterator[str]:
        yield from (skill.name for skill in _skills_in(plugin / "skills"))
        yield from (file.stem for file in _files_in(plugin / "commands"))

    def named_by(self, prompt: str) -> str | None:
        """The command or skill that its first word names."""
        if not (word := re.match(r"\s*/([\w:./-]+)(?=\s|$)", prompt)):
            return None
        for name in (word[1], word[1].replace("/", ":"), word[1].removeprefix("prompts:")):
            if name in {*self.skills, *self.commands, *self.expandable}:
                return name
        declared = {name[1]: key for key, at in self.skills.items() if (name := _NAME.search(_text(at / _SKILL)))}
        return declared.get(word[1])

    def expanded(self, prompt: str) -> str:
        """For a CLI that does so only at its terminal."""
        if not (name := self.named_by(prompt)):
            return prompt
        arguments = "".join(prompt.split(maxsplit=1)[1:]).strip()
        if name not in self.commands:
            text = _FRONT_MATTER.sub("", _text(self.skills[name] / _SKILL))
            body = f"Follow the skill {name}, whose files are in {self.skills[name]}:\n\n{text.strip()}"
        elif (file := self.commands[name]).suffix == ".toml":
            try:
                body = str(tomllib.loads(_text(file))["prompt"])
            except (tomllib.TOMLDecodeError, KeyError):
                raise Refused(f"The command in {file} has no prompt, or is not valid TOML; fix it.") from None
        else:
            body = _FRONT_MATTER.sub("", _text(file))
        return _filled(body.strip(), arguments)


def _text(path: Path) -> str:
    return read_user_file(path) or ""


def _filled(body: str, arguments: str) -> str:
    try:
        words = shlex.split(arguments)
    except ValueError:
        words = arguments.split()
    text = _PLACEHOLDER.sub(lambda found: "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments, body)
    text += f"\n\n{arguments}" if arguments and not re.search(r"\$ARGUMENTS|\{\{args\}\}|\$1\b", body) else ""
    if _INLINE_COMMAND.search(body):
        text += "\n\nFirst run each command that is marked with ! above, and read its output as standing in its place."
    return text
