"""The `setup` and `verify` that `init` proposes for a project."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from coding_jobs.config.installs import Install, json_manifest, usual_installs
from coding_jobs.config.python_project import PythonProject, text_in

_PYTHON_TOOLS = ("uv", "poetry", "pipenv", "pip")
_PYTHON_TESTS = ("test_*.py", "*_test.py", "tests.py", "*/test_*.py", "*/*_test.py", "*/*/test_*.py", "*/tests.py")
_PYTHON_LISTS = {"uv": "uv.lock", "poetry": "poetry.lock", "pipenv": "Pipfile"}


class Proposal(NamedTuple):
    setup: str | None  # None: the automatic one serves better than a copy of it
    verify: str | None


def _has_pytest(top: Path, install: Install) -> bool:
    folder = top / install.folder
    names = PythonProject(folder).requirements_files() if install.tool == "pip" else [_PYTHON_LISTS[install.tool]]
    return any(
        re.search(r"(?<![\w-])pytest\b", text) for text in (install.command, *(text_in(folder, each) for each in names))
    )


def _python_tests(top: Path, here: Path, install: Install | None) -> str | None:
    if (here / "manage.py").is_file() and not (install and _has_pytest(top, install)):
        return "python3 manage.py test"
    if not any(any(here.glob(pattern)) for pattern in _PYTHON_TESTS):
        return None
    if install and install.tool == "uv" and not _has_pytest(top, install):
        return "uv run --frozen --with pytest python -m pytest"
    return "python3 -m pytest"  # unittest's own runner can pass with no test found


def _node_tests(here: Path, tool: str) -> str | None:
    scripts = json_manifest(here, "package.json").get("scripts")
    scripts = scripts if isinstance(scripts, dict) else {}
    if (test := str(scripts.get("test", ""))) and "no test specified" not in test:
        return f"{'CI=true ' * ('react-scripts' in test)}{tool} run test"
    return f"{tool} run build" if "build" in scripts else None


def _other_tests(here: Path, installs: dict[str, Install]) -> list[str]:
    found = [line for name, line in (("Cargo.toml", "cargo test"), ("go.mod", "go test ./...")) if text_in(here, name)]
    for tool, goal in (("maven", "test-compile"), ("gradle", "testClasses")):
        found += [installs[tool].command.replace(goal, "test")] if tool in installs else []
    if "bundler" in installs and ((here / "spec").is_dir() or (here / "Rakefile").is_file()):
        found.append("bundle exec rspec" if (here / "spec").is_dir() else "bundle exec rake test")
    if "test" in (json_manifest(here, "composer.json").get("scripts") or ()):
        found.append("composer run-script test")
    elif "composer" in installs and any(here.glob("phpunit*.xml*")):
        found.append("vendor/bin/phpunit")
    return found


def _task_runners_tests(here: Path) -> list[str]:
    for name, program in (("Makefile", "make"), ("justfile", "just")):
        targets = set(re.findall(r"(?m)^(test|check)\s*:(?!=)", text_in(here, name)))
        if targets:
            return [f"{program} {max(targets)}"]
    return []


def propose(top: Path, package: str, environment: Mapping[str, str]) -> Proposal:
    """Both are to run in the package's folder."""
    here, installs = top / package, {each.tool: each for each in usual_installs(top, package)}
    python = next((installs[tool] for tool in _PYTHON_TOOLS if tool in installs), None)
    node = next((tool for tool in ("pnpm", "yarn", "bun") if tool in installs), "npm")
    tests = [*filter(None, [_python_tests(top, here, python), _node_tests(here, node)]), *_other_tests(here, installs)]
    if "python3 -m pytest" in tests and not (python and _has_pytest(top, python)):
        if python and python.tool == "pip":
            installs["pip"] = python._replace(command=f"{python.command} pytest")
        elif not python:
            installs["pip"] = Install("pip", "python3 -m venv .venv && .venv/bin/pip install pytest", package)

    def line(install: Install) -> str:
        install = install.for_user(environment)
        way = shlex.quote(os.path.relpath(top / install.folder, here))
        return install.command if install.folder == package else f"(cd {way} && {install.command})"

    would_go_stale = python and installs.get("pip") == python and PythonProject(top / python.folder).listed_packages()
    setup = None if would_go_stale else "\n".join(map(line, installs.values()))
    return Proposal(setup or None, "\n".join(tests or _task_runners_tests(here)) or None)
