"""The commits of a result that have not landed: whose they are, and that history without our checkpoints."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from coding_jobs.git import OUR_IDENTITY, Git
from coding_jobs.workspace.combining import LANDED_TRAILER, squashed_in

_FIELDS = ("%H", "%T", "%P", "%ce", "%B")
_CHECKPOINT = re.compile(r"\A.*\n\nJob: (cj_\w+)\nAgent: |\ASave the files of wt_")
_HEADER_TO_DROP = re.compile(rb"(?m)^(?:parent|gpgsig\S*|mergetag) .*\n(?: .*\n)*")


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    message: str
    is_ours: bool  # a checkpoint, or a merge that we have made
    job_id: str | None  # of a job's checkpoint

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


def unlanded_commits(repository: Git, tip: str, landed_in: Sequence[str]) -> list[Commit]:
    """Oldest first. What those commits have, or have as a squash, has landed."""
    squashed = [each.commit for each in squashed_in(repository, *landed_in, "--not", tip)]
    return _commits(repository, tip, [*landed_in, *squashed])


def _commits(repository: Git, tip: str, without: Sequence[str]) -> list[Commit]:
    log = ("log", "--no-show-signature", "--reverse", "--topo-order", "-z", f"--format={'%x00'.join(_FIELDS)}")
    feed = "".join(f"^{commit}\n" for commit in without)
    fields = repository(*log, "--ignore-missing", "--stdin", tip, "--", feed=feed).split("\0")
    commits = []
    for commit, tree, parents, committer, message in zip(*[iter(fields)] * len(_FIELDS), strict=False):
        # An agent commits under our name too, where the user has none.
        found = _CHECKPOINT.match(message)
        is_ours = committer == OUR_IDENTITY["GIT_COMMITTER_EMAIL"] and bool(found or " " in parents)
        commits.append(Commit(commit, tree, parents.split(), message.strip(), is_ours, found[1] if found else None))
    return commits


def _landed_as(repository: Git, tip: str, target: str) -> dict[str, str]:
    """For the results that were merged this way before, the commits that stand for them."""
    form = f"--format=%(trailers:key={LANDED_TRAILER},valueonly,separator=%x20) %P"
    lines = repository("log", "--no-show-signature", "--merges", form, target, "--not", tip, "--").splitlines()
    return {words[0]: words[2] for line in lines if len(words := line.split(" ")) == 3 and words[0]}


def _with_parents(repository: Git, commit: str, parents: list[str]) -> str:
    head, _, message = repository.output("cat-file", "commit", commit).partition(b"\n\n")
    tree, _, rest = _HEADER_TO_DROP.sub(b"", head + b"\n").partition(b"\n")
    raw = b"\n".join([tree, *(b"parent " + each.encode() for each in parents), rest]) + b"\n" + message
    return repository("hash-object", "-w", "-t", "commit", "--stdin", feed=raw.decode(errors="surrogateescape"))


def without_checkpoints(repository: Git, tip: str, target: str, remake: Callable[[Commit, str, list[str]], str]) -> str:
    """The agent's commits stay. What a job left uncommitted becomes one commit, however many checkpoints it took.

    `remake` gives that for the first of them, a tree and parents. Checkpoints that follow a merge of ours join it.
    """
    new = _landed_as(repository, tip, target)
    remade: dict[str, tuple[Commit, list[str]]] = {}  # by the old id: the first of its run, and the new parents
    for commit in _commits(repository, tip, [target, *new]):
        first, parents = commit, list(dict.fromkeys(new.get(parent, parent) for parent in commit.parents))
        if not commit.is_ours:
            new[commit.id] = commit.id if parents == commit.parents else _with_parents(repository, commit.id, parents)
            continue
        earlier = remade.get(commit.parents[0]) if len(commit.parents) == 1 else None
        if earlier and (earlier[0].job_id == commit.job_id or earlier[0].parents[1:]):
            first, parents = earlier
        remade[commit.id], new[commit.id] = (first, parents), remake(first, commit.tree, parents)
    return new.get(tip, tip)
