"""Files that a reviewer should know were changed."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from coding_jobs.models import Check

_TESTS = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|e2e)/|(^|/)test_[^/]*$|[._-](test|spec)s?\.\w+$|Tests?\.\w+$"
)
_CHECK_FILES = re.compile(
    r"(^|/)(\.coding-jobs\.toml|Makefile|[Jj]ustfile|package\.json|pyproject\.toml|setup\.cfg|(tox|pytest|mypy)\.ini"
    r"|conftest\.py|noxfile\.py|Cargo\.toml|build\.rs|\.?ruff\.toml|tsconfig\.json|\.eslintrc[^/]*"
    r"|(jest|vitest|eslint|playwright)\.config\.\w+)$"
)
_DEPENDENCY_FILES = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|Cargo\.toml|Gemfile|go\.(mod|sum)|requirements[^/]*\.txt)$|[.-]lock(\.\w+)?$"
)
# What runs, or is obeyed, on the user's machine or in CI once it is merged.
_SENSITIVE = {
    "hooks": re.compile(
        r"(^|/)(\.husky/|\.?git-?hooks/|\.hooks/|\.pre-commit-config\.ya?ml$|\.?lefthook[^/]*$|\.envrc$)"
    ),
    "CI": re.compile(
        r"(^|/)(\.github/(workflows|actions)/|\.(circleci|buildkite|ci|woodpecker)/|Jenkinsfile$"
        r"|(\.gitlab-ci|\.travis|\.drone|azure-pipelines|bitbucket-pipelines)\.ya?ml$)"
    ),
    "agent settings": re.compile(
        r"(^|/)(\.(claude|codex|gemini|opencode|cursor|coding-jobs|vscode)/"
        r"|((AGENTS|CLAUDE|GEMINI)[.\w]*\.md|\.mcp\.json|opencode\.jsonc?|\.coding-jobs\.toml|\.worktreeinclude)$)"
    ),
}


def declares_dependencies(path: str) -> bool:
    return bool(_DEPENDENCY_FILES.search(path))


def tests_among(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if _TESTS.search(path)]


def check_settings_among(paths: Iterable[str]) -> set[str]:
    """The usual settings of test runners. A new one changes the check as much as an edited one."""
    return set(filter(_CHECK_FILES.search, paths))


def named_by_checks(paths: Iterable[str], checks: Iterable[Check]) -> set[str]:
    named = set()
    for check in checks:
        with suppress(ValueError):
            words = shlex.split(re.sub(r"[;&|()<>]", " ", check.command))
            named |= {f"{check.folder}/{word.removeprefix('./')}".removeprefix("./") for word in words}
    return named.intersection(paths)


def sensitive_kinds(paths: list[str], hook_folder: str | None = None) -> list[str]:
    kinds = [kind for kind, pattern in _SENSITIVE.items() if any(map(pattern.search, paths))]
    in_hook_folder = hook_folder and any(path.startswith(f"{hook_folder.strip('/')}/") for path in paths)
    return ["hooks", *kinds] if in_hook_folder and "hooks" not in kinds else kinds
