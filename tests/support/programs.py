import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PINNED_AGENTS = ROOT / "tests/agents/node_modules/.bin"


def _search_path():
    """The pinned agents and the system's programs, and no other agent that this machine may have."""
    node = shutil.which("node")
    folders = [Path(sys.executable).parent, PINNED_AGENTS, node and Path(node).parent, "/usr/bin", "/bin"]
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if folder))


PATH = _search_path()


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")


def path_without(folder, *programs):
    """A PATH on which everything is found but these."""
    folder.mkdir()
    for source in PATH.split(os.pathsep):
        for entry in os.scandir(source):
            if entry.name not in programs and not (folder / entry.name).is_symlink():
                (folder / entry.name).symlink_to(entry.path)
    return str(folder)
