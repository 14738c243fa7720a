"""Files that a reviewer should know were changed."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from coding_jobs.models import Check, Root

_TESTS = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|e2e)/|(^|/)test_[^/]*$|[._-](test|spec)s?\.\w+$|Tests?\.\w+$"
)
_CHECK_FILES = re.compile(
    r"(^|/)(\.coding-jobs\.toml|Makefile|[Jj]ustfile|package\.json|pyproject\.toml|setup\.cfg|(tox|pytest|mypy)\.ini"
    r"|conftest\.py|noxfile\.py|Cargo\.toml|build\.rs|\.?ruff\.toml|tsconfig\.json|\.eslintrc[^/]*"
    r"|(jest|vitest|eslint|playwright)\.config\.\w+)$"
)
_DEPENDENCY_FILES = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|Cargo\.toml|Gemfile|go\.(mod|sum)|(requirements|constraints).*\.(txt|in)"
    r"|setup\.(py|cfg)|Pipfile|uv\.toml|pylock[^/]*\.toml|environment\.ya?ml|npm-shrinkwrap\.json|pnpm-workspace\.yaml"
    r"|bun\.lockb|deno\.jsonc?|go\.work|pom\.xml|gradle\.properties|libs\.versions\.toml|composer\.json|mix\.exs"
    r"|pubspec\.yaml|Package\.(swift|resolved)|Podfile|vcpkg\.json|conanfile\.\w+|MODULE\.bazel|\.?mise\.toml"
    r"|\.(npmrc|yarnrc[^/]*|nvmrc|tool-versions|\w+-version)|rust-toolchain[^/]*|\.cargo/config\.toml)$"
    r"|[.-]lock(\.\w+)?$|\.(gemspec|gradle(\.kts)?|[cf]sproj|sbt|cabal)$|(^|/)patches/"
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


def matches_setup_inputs(path: str, root: Root) -> bool:
    patterns = (each for entry in root.setup_inputs for each in (entry, f"{entry.rstrip('/')}/*"))
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def is_about_setup(path: str) -> bool:
    """It can change which setup runs, what that fetches, or which of its files stay out of commits."""
    return declares_dependencies(path) or path.rpartition("/")[2] == ".gitignore"


def sensitive_kinds(paths: list[str], hook_folder: str | None = None) -> list[str]:
    kinds = [kind for kind, pattern in _SENSITIVE.items() if any(map(pattern.search, paths))]
    in_hook_folder = hook_folder and any(path.startswith(f"{hook_folder.strip('/')}/") for path in paths)
    return ["hooks", *kinds] if in_hook_folder and "hooks" not in kinds else kinds
