"""Confinement: what a job's processes can see and write, as a command to put in front of theirs."""

import sys

from coding_jobs.confinement import bubblewrap, seatbelt
from coding_jobs.confinement.layout import Layout

__all__ = ["HAS_NAMESPACES", "START_TRIES", "Layout", "wrapper"]

# Without them (macOS) there is no private network, and nothing can be shown in another file's place.
HAS_NAMESPACES = sys.platform == "linux"
START_TRIES = 3  # a file that we meant to cover can vanish while bubblewrap starts


def wrapper(layout: Layout, search_path: str) -> list[str]:
    return bubblewrap.wrapper(layout, search_path) if HAS_NAMESPACES else seatbelt.wrapper(layout)
