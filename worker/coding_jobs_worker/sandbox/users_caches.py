"""Lends a job the packages that its user has downloaded.

The job's own cache gets a link for each, and the sandbox shows the user's folders read-only. A tool that changes an
entry replaces the link. Folders that can hold a login, such as clones and npm's index, are never among them.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from glob import escape, iglob
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from coding_jobs_worker.sandbox.cache_folder import CacheFolder
from coding_jobs_worker.sandbox.hook_environments import HookEnvironments
from coding_jobs_worker.sandbox.registries import Project
from coding_jobs_worker.sandbox.uv_cache import uv_entries

_MOST_LINKS = 20_000  # for each folder; a link can take a block of the disk
_NEVER = re.compile(r"\.(lock|lck|tmp|part|lastUpdated)$|/(_remote\.repositories|resolver-status\.properties)$")
Entries = Callable[[str, Project], Iterator[str]]  # paths in one of the folders that are shown


def _usable(paths: Iterable[str]) -> Iterator[str]:
    return islice(filterfalse(_NEVER.search, paths), _MOST_LINKS)


def _matching(pattern: str) -> Entries:
    return lambda folder, _: _usable(iglob(f"{escape(folder)}/{pattern}"))


def _wheels_of_uv(folder: str, project: Project) -> Iterator[str]:
    return uv_entries(Path(folder), project.python_pins)


def _all_files(folder: str, _: Project) -> Iterator[str]:
    return _usable(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)


def _downloaded_by_maven(folder: str) -> Iterator[str]:
    """What `mvn install` has put there is a copy of the user's own code."""
    for parent, inner, names in os.walk(folder):
        if "maven-metadata-local.xml" in names and inner and not parent.endswith("/plugins"):
            inner.clear()
        elif not parent.endswith("-SNAPSHOT"):
            yield from (f"{parent}/{name}" for name in names if not name.startswith("maven-metadata-local"))


def _notes_with_logins(folder: str) -> Iterator[str]:
    """Maven writes down the address of each download that has failed."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith((".lastUpdated", "-status.properties"))):
            with suppress(OSError):
                if re.search(rb"//[^/\s]+@", path.read_bytes()):
                    yield str(path)


def _locked_by_npm(folder: str, project: Project) -> Iterator[str]:
    """npm asks for a locked package by its digest. The whole cache would take a hundred thousand folders."""
    for digest in (base64.b64decode(each).hex() for each in project.npm_digests):
        if os.path.exists(path := f"{folder}/sha512/{digest[:2]}/{digest[2:4]}/{digest[4:]}"):
            yield path


class _Cache(NamedTuple):
    ecosystem: str
    own: str  # its folder in the job's cache
    variable: str  # that moves the user's
    usual: str  # `$CACHE` is the platform's folder for caches
    parts: Mapping[str, Entries | None]  # the folders to show, as patterns, each with what to link in it


class _Lent(NamedTuple):
    parts: list[str] = []
    links: dict[str, str] = {}
    hooks: list[list[str]] = []
    with_logins: list[str] = []


_CACHES = (
    _Cache(
        "python",
        "uv",
        "UV_CACHE_DIR",
        "$CACHE/uv",
        {"archive-v*": None, "wheels-v*": _wheels_of_uv, "simple-v*": _all_files},
    ),
    _Cache("python", "pip", "PIP_CACHE_DIR", "$CACHE/pip", {"http*": _all_files, "wheels": _matching("*/*/*/*/*.whl")}),
    _Cache("python", "pipenv", "PIPENV_CACHE_DIR", "$CACHE/pipenv", {"http*": _all_files}),
    _Cache("python", "poetry", "POETRY_CACHE_DIR", "$CACHE/pypoetry", {"artifacts": _all_files}),
    _Cache("npm", "npm", "npm_config_cache", "~/.npm", {"_cacache/content-v2": _locked_by_npm}),
    _Cache("npm", "yarn", "YARN_CACHE_FOLDER", "$CACHE/yarn", {"v6": _matching("npm-*")}),
    _Cache("npm", "yarn-global", "YARN_GLOBAL_FOLDER", "~/.yarn/berry", {"cache": _matching("*.zip")}),
    _Cache(
        "cargo",
        "cargo",
        "CARGO_HOME",
        "~/.cargo",
        {"registry/cache": _matching("*/*.crate"), "registry/index/*/.cache": _all_files},
    ),
    _Cache("go", "go/pkg/mod", "GOMODCACHE", "~/go/pkg/mod", {"cache/download/*.*": _all_files}),
    _Cache(
        "maven",
        "maven",
        "",
        "~/.m2",
        {"repository": lambda folder, _: _usable(_downloaded_by_maven(folder)), "wrapper/dists": _matching("*/*")},
    ),
    _Cache(
        "gradle",
        "gradle",
        "GRADLE_USER_HOME",
        "~/.gradle",
        {"caches/modules-2": None, "wrapper/dists": _matching("*/*/*")},
    ),
    _Cache("composer", "composer", "COMPOSER_CACHE_DIR", "$CACHE/composer", {"files": _matching("*/*/*")}),
    _Cache("ruby", "", "", "~", {".gem/ruby": None, ".local/share/gem/ruby": None}),  # where Ruby looks by itself
)


def _users_folder(variable: str, usual: str, environment: Mapping[str, str]) -> Path:
    home = environment["HOME"]
    if named := environment.get(variable) or environment.get(variable.upper()):
        return Path(named)
    caches = (environment.get("XDG_CACHE_HOME") or f"{home}/.cache", f"{home}/Library/Caches")
    places = [Path(usual.replace("$CACHE", each).replace("~", home, usual.startswith("~"))) for each in caches]
    return next(filter(Path.is_dir, places), places[0])


class UsersCaches:
    def __init__(self, jobs_cache: Path, project: Project, environment: Mapping[str, str]) -> None:
        self._top = jobs_cache
        self._record = jobs_cache.with_suffix(".lent")  # beside it, where no job can write
        self._project = project
        self._parts: list[tuple[_Cache, Path, str, Entries | None]] = []
        self.variables: dict[str, str] = {}
        for cache in (each for each in _CACHES if each.ecosystem in project.ecosystems):
            theirs = _users_folder(cache.variable, cache.usual, environment)
            for pattern, entries in cache.parts.items():
                self._parts += [(cache, theirs, part, entries) for part in iglob(f"{escape(str(theirs))}/{pattern}")]
            if cache.ecosystem == "gradle" and (theirs / "caches/modules-2").is_dir():
                self.variables["GRADLE_RO_DEP_CACHE"] = str(theirs / "caches")
        of_pre_commit = _users_folder("PRE_COMMIT_HOME", "$CACHE/pre-commit", environment)
        self._hooks = HookEnvironments(of_pre_commit, project.hook_repositories)
        self.shown = [*(Path(part) for _, _, part, _ in self._parts), *self._hooks.shown]
        self.hidden = self._hooks.hidden
        self.has_to_lend = bool(self.shown) or (bool(project.ecosystems) and self._record.exists())

    def lend(self, look_again: bool) -> None:
        """Looking through a large cache takes a moment, so only the first job and each `setup` do."""
        before = _Lent()
        with suppress(OSError, ValueError):  # the cache may have been removed without its record
            before = _Lent(*json.loads(self._record.read_bytes())) if (self._top / ".lent").is_dir() else before
        parts, folder = sorted(part for _, _, part, _ in self._parts), CacheFolder(self._top)
        links, with_logins = before.links, before.with_logins
        if look_again or parts != before.parts:
            inside = tuple(f"{part}/" for part in parts)
            links = {name: path for name, path in links.items() if path.startswith(inside) and os.path.exists(path)}
            links |= self._links()
            of_maven = (part for cache, _, part, _ in self._parts if cache.ecosystem == "maven")
            with_logins = [path for part in of_maven for path in _notes_with_logins(part)]
        self.hidden = [*self._hooks.hidden, *map(Path, with_logins)]
        if (lent := _Lent(parts, links, self._hooks.rows, with_logins)) == before:
            return
        if lent.hooks != before.hooks:
            folder.write("pre-commit/db.db", self._hooks.database())
        for name, target in before.links.items() - links.items():
            folder.unlink(name, target)
        for name, target in links.items():
            if before.links.get(name) != target:
                folder.link(name, target)
        with suppress(FileExistsError):
            (self._top / ".lent").mkdir()
        CacheFolder(self._record.parent).write(self._record.name, json.dumps(lent).encode())

    def _links(self) -> Iterator[tuple[str, str]]:
        for cache, theirs, part, entries in self._parts:
            for path in entries(part, self._project) if entries else []:
                yield cache.own + path.removeprefix(str(theirs)), path
