"""Whether a path that an agent names stays inside the folders that it may use."""

import os
from collections.abc import Sequence
from pathlib import Path

_MOST_LINKS = 40


def stays_inside(path: Path, roots: Sequence[Path]) -> bool:
    """Every step counts, and not just where it ends: /tmp and /proc lead elsewhere for the agent than for us."""
    roots = [*roots, *(root.resolve() for root in roots)]
    here, ahead, links = Path("/"), list(path.parts), 0
    while ahead:
        here = Path(os.path.normpath(here / ahead.pop(0)))
        if links > _MOST_LINKS or not any(here.is_relative_to(root) or root.is_relative_to(here) for root in roots):
            return False
        if os.path.islink(here):
            here, ahead, links = here.parent, [*here.readlink().parts, *ahead], links + 1
    return any(map(here.is_relative_to, roots))


def may_edit(path: Path, roots: Sequence[Path]) -> bool:
    """Never git's own files, through which an edit would become a command."""
    real = Path(os.path.realpath(path))
    inner = [real.relative_to(root) for root in map(Path.resolve, roots) if real.is_relative_to(root)]
    return stays_inside(path, roots) and not any(".git" in str(name).lower().split("/") for name in inner)


def is_plainly_in_temp(path: Path, temp: Path | None) -> bool:
    """`temp` is the folder that the agent sees as /tmp. With a link on the way, we could not tell where it leads."""
    if not temp or not path.is_relative_to("/tmp") or ".." in path.parts:
        return False
    ours = temp.resolve() / path.relative_to("/tmp")
    return ours.resolve() == ours
