"""Symbolic links that must not be committed.

An ignore rule such as `data/` does not match a link. Once such a link is merged, git deletes the ignored folder of that
name in every checkout that pulls it.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.git import Git


class Links(NamedTuple):
    workspace: Path
    private: list[Path]  # the user's checkouts, and our own folders

    def leads_to_private_place(self, link: Path, target: str) -> bool:
        place = Path(os.path.normpath(link.parent / target))
        if not os.path.isabs(target) and place.is_relative_to(self.workspace):
            return False
        return any(
            each.is_relative_to(folder) for each in (place, Path(os.path.realpath(place))) for folder in self.private
        )

    def harmful(self, repository: Git, top: Path, links: Mapping[str, bool]) -> dict[str, str]:
        """`links` has paths in the checkout at `top`, each with whether it is new. Returns some, each with a reason."""
        found = {}
        for path in links:
            with suppress(OSError):  # the agent may still be at work
                if self.leads_to_private_place(top / path, os.readlink(top / path)):
                    found[path] = "a link to files of this machine"
        if new := [path for path, is_new in links.items() if is_new and path not in found]:
            found |= dict.fromkeys(ignored_as_folders(repository, top, new), "a link in place of an ignored folder")
        return found


def ignored_as_folders(repository: Git, top: Path, paths: list[str]) -> list[str]:
    """Git goes by what it finds at a path, so it is asked in a copy that has the ignore rules, and folders there."""
    with tempfile.TemporaryDirectory() as copy:
        for path in paths:
            Path(copy, path).mkdir(parents=True, exist_ok=True)
        for folder in {folder for path in paths for folder in Path(path).parents}:
            if (rules := top / folder / ".gitignore").is_file() and not rules.is_symlink():
                shutil.copyfile(rules, Path(copy, folder, rules.name))
        asked = "".join(f"./{path}\0" for path in paths)
        ignored = repository.in_folder(Path(copy)).ask("check-ignore", "--no-index", "-z", "--stdin", feed=asked)
    return [path.removeprefix("./") for path in (ignored or "").split("\0") if path]
