"""The package of a monorepo that a folder belongs to."""

from pathlib import Path, PurePosixPath

REPO_SETTINGS_FILE = ".coding-jobs.toml"
LOCK_FILES = (
    *("uv.lock", "poetry.lock", "Pipfile.lock", "pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"),
    *("package-lock.json", "npm-shrinkwrap.json", "Cargo.lock", "go.sum", "Gemfile.lock", "composer.lock"),
    "gradle.lockfile",
)


def folders_up(folder: str) -> list[str]:
    """From that one to the top, which is the empty string."""
    inner = PurePosixPath(folder)
    return [*(str(each) for each in (inner, *inner.parents) if each.name), ""]


def has_lock_file(folder: Path) -> bool:
    return any((folder / name).is_file() for name in LOCK_FILES)


def packages_around(top: Path, folder: str) -> list[str]:
    """Nearest first, and without the top. A package has settings or a lock file of its own."""
    inner = filter(None, folders_up(folder))
    return [each for each in inner if (top / each / REPO_SETTINGS_FILE).is_file() or has_lock_file(top / each)]
