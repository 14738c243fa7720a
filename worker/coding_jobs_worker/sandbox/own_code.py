"""Has a job's commands find the job's code wherever the user's own would find their checkout."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from glob import escape, glob
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

from coding_jobs.config.packages import folders_up
from coding_jobs.config.python_project import PythonProject
from coding_jobs.confinement.layout import SYSTEM_FOLDERS
from coding_jobs_worker.sandbox.files import JobFiles

_MOST_LINKS_IN_A_FOLDER = 300
_PYTHON_FILES = ("pyproject.toml", "setup.py")


def _normal_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def _holds_dependencies(path: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return "node_modules" in path.parts or any((path.parent / mark).exists() for mark in marks)


class OwnCode:
    def __init__(self, files: JobFiles, search_path: str, folder: Path, is_check: bool) -> None:
        """The commands start in `folder`."""
        self._folder = folder
        self._files = files
        self._entries = [Path(each) for each in search_path.split(os.pathsep) if each]
        self._is_check = is_check
        self._worktrees: dict[Path, Path] = {}  # by the user's checkout
        self._package_folders: list[Path] = []  # from where the job works up to the top
        workspace = files.workspace
        if workspace.is_users_own or workspace.job.sandbox == "unavailable":
            return
        for root in workspace.roots:
            worktree, git_dir = workspace.worktree(root).path, Path(root.git_dir)
            self._package_folders += [worktree / folder for folder in folders_up(root.package)]
            for checkout in {Path(root.repo), git_dir.parent if git_dir.name == ".git" else git_dir} - {git_dir}:
                if not files.user_home.is_relative_to(checkout) and not worktree.is_relative_to(checkout):
                    self._worktrees[checkout] = worktree

    def links(self, shown: Iterable[Path]) -> dict[Path, Path]:
        """For the place of the hidden checkout, so that whatever points there arrives in the worktree."""
        links: dict[Path, Path] = {}
        inside = [path for path in shown if any(map(path.is_relative_to, self._worktrees)) and path.exists()]
        on_the_way = {parent for path in inside for parent in path.parents}

        def add(theirs: Path, ours: Path) -> None:
            with suppress(OSError):
                entries = sorted(os.scandir(ours), key=lambda entry: not entry.is_dir(follow_symlinks=False))
                for entry in islice(entries, _MOST_LINKS_IN_A_FOLDER):
                    place = theirs / entry.name
                    if place in on_the_way and entry.is_dir(follow_symlinks=False) and place not in inside:
                        add(place, Path(entry))
                    elif entry.name != ".git" and place not in inside and place not in on_the_way:
                        links[place] = Path(entry)

        for checkout, worktree in self._worktrees.items():
            add(checkout, worktree)
        return links

    def search_path(self, search_path: str) -> str:
        """The job's virtual environment comes first, as if it were active."""
        entries = [*filter(None, [self._venv and self._venv / "bin", self._linked_programs])]
        for entry in map(Path, search_path.split(os.pathsep)):
            ours = self._in_worktree(entry)
            entries += [*[ours] * ours.is_dir(), entry] if ours != entry and _holds_dependencies(entry) else [ours]
        return os.pathsep.join(map(str, dict.fromkeys(entries)))

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Those that must differ from `environment`."""
        changed = {"PATH": self.search_path(environment["PATH"])}
        for name in environment.keys() & {*self._files.workspace.job.env} - {"PATH"}:
            changed[name] = self._with_worktrees(environment[name])
        if self._venv:
            changed["VIRTUAL_ENV"] = str(self._venv)
        if sources := list(map(str, dict.fromkeys(self._installed_sources()))):
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, [changed.get("PYTHONPATH"), *sources]))
        return changed

    @cached_property
    def _venv(self) -> Path | None:
        """The nearest. Above several roots, one counts only if there is no other."""
        places = (folder / name for folder in self._package_folders for name in (".venv", "venv"))
        found = [folder for folder in places if os.path.isfile(folder / "pyvenv.cfg")]
        is_above_roots = self._folder == self._files.worktree and self._folder not in self._package_folders
        around = (each for each in found if self._folder.is_relative_to(each.parent))
        return found[0] if is_above_roots and len(found) == 1 else next(around, None)

    def _in_worktree(self, path: Path) -> Path:
        real = Path(os.path.realpath(path)) if self._worktrees else path
        checkout = max(filter(real.is_relative_to, self._worktrees), key=lambda each: len(each.parts), default=None)
        return self._worktrees[checkout] / real.relative_to(checkout) if checkout else path

    def _with_worktrees(self, value: str) -> str:
        """What the user has opened in their checkout stays where it is."""

        def mapped(found: re.Match[str]) -> str:
            is_opened = any(map(Path(found[0]).is_relative_to, {*self._files.opened, *self._files.writable}))
            ours = self._in_worktree(Path(found[0]))
            return found[0] if ours == Path(found[0]) or (is_opened and not ours.exists()) else str(ours)

        for checkout in self._worktrees:
            value = re.sub(rf"(?<![\w.-]){re.escape(str(checkout))}(?:/[^:;,\s\"']*)?(?![\w.-])", mapped, value)
        return value

    @cached_property
    def _linked_programs(self) -> Path | None:
        """Without mounts: a folder with the job's version of each link on PATH that leads into the checkout."""
        folder = None
        for entry in reversed(self._entries) if self._worktrees and not self._files.has_mounts else []:
            with suppress(OSError):
                is_systems = str(entry).startswith(SYSTEM_FOLDERS) and not entry.is_relative_to("/usr/local")
                for link in map(Path, [] if is_systems else filter(os.DirEntry.is_symlink, os.scandir(entry))):
                    ours = self._in_worktree(link)
                    if ours != link and not _holds_dependencies(link.resolve().parent):
                        (folder := self._files.shared / "linked-programs").mkdir(parents=True, exist_ok=True)
                        (folder / link.name).unlink(missing_ok=True)
                        (folder / link.name).symlink_to(ours)
        return folder

    def _site_folders(self) -> set[str]:
        prefixes = {escape(str(entry.parent)) + "/versions/*" * (entry.name == "shims") for entry in self._entries}
        prefixes.add(escape(str(self._files.user_home / ".local")))
        return {folder for prefix in prefixes for folder in glob(f"{prefix}/lib/python3*/*-packages")}

    def _installed_sources(self) -> Iterator[Path]:
        """Where the worktree has the packages of which one of the user's Pythons has another copy."""
        projects = [each for each in self._package_folders if any((each / name).exists() for name in _PYTHON_FILES)]
        if not self._worktrees or not (projects or self._is_check):  # the search takes some milliseconds
            return
        by_name = {_normal_name(PythonProject(folder).name): folder for folder in projects}
        for site in self._site_folders():
            for entry in os.listdir(site) if os.access(site, os.R_OK | os.X_OK) else []:
                with suppress(OSError, ValueError, KeyError):
                    if entry.endswith((".pth", ".egg-link")):
                        lines = Path(site, entry).read_text().splitlines()
                        yield from self._mapped(Path(line) for line in lines if line.startswith("/"))
                    elif entry.endswith(".dist-info"):
                        yield from self._sources_of(Path(site, entry), by_name)

    def _sources_of(self, installed: Path, by_name: dict[str, Path]) -> Iterator[Path]:
        projects = [by_name[name]] if (name := _normal_name(installed.name.partition("-")[0])) in by_name else []
        if not projects and os.path.exists(origin := installed / "direct_url.json"):
            url = urlsplit(json.loads(origin.read_text())["url"])
            projects = [*self._mapped([Path(unquote(url.path))])] if url.scheme == "file" else []
        for project in filter(Path.is_dir, projects):
            holds_packages = [project / name for name in ("src", "lib", "python") if (project / name).is_dir()]
            inner = (each for each in holds_packages if any(each.glob("*/*.py")) or any(each.glob("*.py")))
            yield next((each for each in inner if not (each / "__init__.py").exists()), project)

    def _mapped(self, paths: Iterable[Path]) -> Iterator[Path]:
        for path in paths:
            if (ours := self._in_worktree(path)) != path and not path.name.endswith("-packages"):
                yield ours
