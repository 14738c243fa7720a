"""The usual way to install a project's dependencies, for one that names no `setup`."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from coding_jobs.config.packages import folders_up
from coding_jobs.config.python_project import PythonProject, text_in
from coding_jobs.confinement.secrets import config_home
from coding_jobs.text import read_user_file

_WITH_PIP = "python3 -m venv .venv && .venv/bin/pip install --disable-pip-version-check"


class Install(NamedTuple):
    tool: str  # empty for the user's own `setup`
    command: str
    folder: str = ""  # in the repository

    @property
    def is_configured(self) -> bool:
        return not self.tool

    @property
    def program(self) -> str:
        return next(word for word in self.command.split() if not re.match(r"\w+=", word))

    @property
    def only_fetches(self) -> bool:
        """It leaves nothing in the checkout, so no change there can outdate it."""
        return self.tool in ("cargo", "go")

    def for_user(self, environment: Mapping[str, str]) -> Install:
        """pip would not know an index that only uv has been told of, and would ask the public one."""
        settings = read_user_file(config_home(environment) / "uv/uv.toml") or ""
        has_index = "index" in settings or any(re.fullmatch(r"UV_\w*INDEX\w*", name) for name in environment)
        if self.tool == "pip" and has_index and shutil.which("uv", path=environment["PATH"]):
            return self._replace(command=self.command.replace(_WITH_PIP, "uv venv --allow-existing && uv pip install"))
        return self


Finder = Callable[[Path], Install | None]


def _by_file(name: str, tool: str, command: str) -> Finder:
    return lambda folder: Install(tool, command) if (folder / name).is_file() else None


def json_manifest(folder: Path, name: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return {**json.loads(text_in(folder, name))}
    return {}


def _uv(folder: Path) -> Install | None:
    if not (folder / "uv.lock").is_file():
        return None
    return Install("uv", " --extra ".join(["uv sync --frozen", *PythonProject(folder).extras]))


def _pip(folder: Path) -> Install | None:
    if not (arguments := PythonProject(folder).pip_arguments()):
        return None
    return Install("pip", f"{_WITH_PIP} {arguments}")


def _npm_without_lock(folder: Path) -> Install | None:
    has_any = any(map(json_manifest(folder, "package.json").get, ("dependencies", "devDependencies")))
    return Install("npm", "npm install --no-package-lock") if has_any else None


def _with_wrapper(tool: str, wrapper: str, program: str, arguments: str, *names: str) -> Finder:
    def find(folder: Path) -> Install | None:
        if not any((folder / name).is_file() for name in names):
            return None
        return Install(tool, f"{f'./{wrapper}' if os.access(folder / wrapper, os.X_OK) else program} {arguments}")

    return find


_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
# For each language, the ways with a lock file and those without. The first that fits decides.
_LANGUAGES: list[tuple[list[Finder], list[Finder]]] = [
    (
        [
            _uv,
            _by_file("poetry.lock", "poetry", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"),
            _by_file("Pipfile.lock", "pipenv", "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev"),
        ],
        [_by_file("Pipfile", "pipenv", "PIPENV_VENV_IN_PROJECT=1 pipenv install --dev --skip-lock"), _pip],
    ),
    (
        [
            _by_file("pnpm-lock.yaml", "pnpm", "pnpm install --frozen-lockfile"),
            _by_file("yarn.lock", "yarn", "yarn install --frozen-lockfile"),
            *(_by_file(name, "bun", "bun install --frozen-lockfile") for name in ("bun.lock", "bun.lockb")),
            *(_by_file(name, "npm", "npm ci") for name in ("package-lock.json", "npm-shrinkwrap.json")),
        ],
        [_npm_without_lock],
    ),
    ([_by_file("Cargo.lock", "cargo", "cargo fetch --locked")], []),
    ([_by_file("go.sum", "go", "go mod download")], []),
    ([_by_file("Gemfile.lock", "bundler", "bundle install")], [_by_file("Gemfile", "bundler", "bundle install")]),
    (
        [_by_file("composer.lock", "composer", "composer install --no-interaction")],
        [_by_file("composer.json", "composer", "composer install --no-interaction")],
    ),
    (
        [],
        [
            _with_wrapper("maven", "mvnw", "mvn", "--batch-mode --no-transfer-progress test-compile", "pom.xml"),
            _with_wrapper("gradle", "gradlew", "gradle", "--no-daemon --console=plain testClasses", *_GRADLE_FILES),
        ],
    ),
]


def usual_installs(top: Path, package: str = "") -> list[Install]:
    """For each language the nearest, from the package upward, since a workspace has one lock file at its top."""
    folders = [each for each in folders_up(package) if (top / each).resolve() == top / each]
    installs: list[Install] = []
    for locked, unlocked in _LANGUAGES:
        tries = [(folder, find) for finders in (locked, unlocked) for folder in folders for find in finders]
        found = (install._replace(folder=folder) for folder, find in tries if (install := find(top / folder)))
        installs += filter(None, [next(found, None)])
    return installs
