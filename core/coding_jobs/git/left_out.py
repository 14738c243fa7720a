"""What is in a worktree and not in its commit, and how that is named."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from coding_jobs.text import printable
from coding_jobs.workspace.dependencies import Dependencies

_MOST_NAMED, _MOST_NAMED_IN_A_FOLDER = 50, 10
_SOURCE = re.compile(
    r"\.(pyi?|ipynb|[cm]?[jt]sx?|vue|svelte|s?css|html|go|rs|rb|php|java|kts?|scala|swift|dart|cs|fs|[ch](pp|c|h|xx)?"
    r"|mm?|exs?|erl|hs|ml|clj|lua|p[lm]|r|jl|zig|(ba|z)?sh|sql|proto|tf|md|rst)$",
    re.IGNORECASE,
)
_BUILD_OUTPUT = re.compile(r"(^|/)(_?build|dist|out|target|obj|coverage|htmlcov|_site|[^/]*\.egg-info|\.[^/]+)/")


class LeftOut(NamedTuple):
    path: str
    reason: str
    may_be_work: bool = False  # else it can be made again, or has no place in a commit

    def __str__(self) -> str:
        return f"{self.path} ({self.reason})"


def _is_source(path: str) -> bool:
    return bool(_SOURCE.search(path)) and not _BUILD_OUTPUT.search(path)


def ignored_among(top: Path, entries: list[str], known: Collection[str]) -> list[LeftOut]:
    """The files in these ignored files and folders, apart from dependencies and the `known` ones."""
    dependencies, skipped, found = Dependencies(top), len(f"{top}/"), []
    for entry in entries:
        if any(dependencies.owner(top / folder) for folder in Path(entry).parents[:-1]):  # one that is not ignored
            continue
        paths = sorted(
            path for file in dependencies.other_files(top / entry) if (path := str(file)[skipped:]) not in known
        )
        if len(paths) > _MOST_NAMED_IN_A_FOLDER:
            found.append(LeftOut(entry, f"{len(paths):,} ignored files", any(map(_is_source, paths))))
        else:
            found += [LeftOut(path, "ignored", _is_source(path)) for path in paths]
    return found


def named(left_out: Iterable[LeftOut]) -> list[str]:
    """What may be work comes first."""
    names = [printable(str(each)) for each in sorted(left_out, key=lambda each: not each.may_be_work)]
    more = len(names) - _MOST_NAMED
    return [*names[:_MOST_NAMED], f"{more:,} more (`git status --ignored` in the worktree)"] if more > 0 else names


def as_fields(left_out: Collection[LeftOut], redact: Callable[[str], str] = str) -> dict[str, Any]:
    """Of a job."""
    return {
        "left_out": list(map(redact, named(left_out))),
        "has_loose_work": any(each.may_be_work for each in left_out),
    }
