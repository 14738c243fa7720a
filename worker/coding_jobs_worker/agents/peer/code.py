"""The worktree's commits, to the peer and back."""

import json
import os
import re
from pathlib import Path

from coding_jobs.api import Json
from coding_jobs.errors import Refused
from coding_jobs.exchange.places import repository_id
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.urls import shown
from coding_jobs.exchange.work import submodule_commits, tips
from coding_jobs.home import Home
from coding_jobs.models import Job, Root, RootUpdate, Submodule
from coding_jobs.plan import Plan
from coding_jobs.workspace.combining import merge, name_files
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.agents.peer.connection import Connection


class Code:
    def __init__(self, home: Home, job: Job, plan: Plan, peer: Connection, user: str) -> None:
        self._home, self._job, self._peer = home, job, peer
        self._workspace = Workspace(home, job, plan.host_environment)
        self._remote = Remote(peer.api.transport, user, environment=plan.host_environment)
        self.machine = f"peer-{home.machine_id}"  # no worker there can take it for its own

    async def send(self) -> list[Json]:
        """The files as they are now. Returns them as the sources of a job."""
        roots = self._saved()
        return await self._peer.call(lambda: list(map(self._send, roots, tips(roots), strict=True)))

    async def hand_over(self, theirs: Job) -> None:
        """Has the peer go on from the files as they are here, where a person may have edited them."""
        commits = [source["base"] for source in await self.send()]
        if commits != tips(theirs.roots):
            roots = [
                root.model_dump(include=set(RootUpdate.model_fields)) | {"commit": commit}
                for root, commit in zip(theirs.roots, commits, strict=True)
            ]
            job, api = theirs.model_dump(), self._peer.api
            await self._peer.call(lambda: api.update_worktree(job, roots=roots, holder=self.machine))

    async def bring_back(self, theirs: Job) -> None:
        commits = tips(theirs.roots)
        if not all(re.fullmatch(r"[0-9a-f]{40,64}", commit) for commit in commits):
            raise Refused(f"The peer names no commit as the result of {theirs.id}; look at that job there.")
        await self._peer.call(lambda: list(map(self._fetch, self._workspace.roots, commits, strict=True)))
        for root, commit in zip(self._saved(), commits, strict=True):
            self._take(root, commit)

    def _saved(self) -> list[Root]:
        self._workspace.checkpoint(f"Save the files of {self._job.id}\n")
        return self._workspace.roots

    def _id(self, place: Root | Submodule, commit: str) -> str:
        """The same from every worker. Our users share a token there, so each gets repositories of their own."""
        known_as = place.source.id if place.source else f"{self._home.machine_id}:{place.git_dir}"
        return repository_id(f"peer:{self._job.owner}", known_as, commit)

    def _send(self, root: Root, commit: str) -> Json:
        origin = self._workspace.repository(root).ask("config", "remote.origin.url")
        names = [os.path.basename(root.repo), root.repo, *([shown(origin)] if origin else [])]
        names = root.source.names if root.source else names
        modules = []
        for module, linked in submodule_commits(self._remote, root, commit):
            modules.append({"id": self._id(module, linked), "path": module.path, "git_dir": module.git_dir})
            self._remote.send(self._id(module, linked), names, Path(module.git_dir), linked)
        self._remote.send(self._id(root, commit), names, Path(root.git_dir), commit)
        return {
            **root.model_dump(include={"name", "repo", "git_dir", "folder"}),
            "id": self._id(root, commit),
            "names": names,
            "base": commit,
            "submodules": modules,
            "settings": "" if root.setup is None else f"setup = {json.dumps(root.setup, ensure_ascii=False)}\n",
        }

    def _fetch(self, root: Root, commit: str) -> None:
        self._remote.fetch(self._id(root, commit), Path(root.git_dir), {_fetched(root): commit})
        for module, linked in submodule_commits(self._remote, root, commit):
            self._remote.fetch(self._id(module, linked), Path(module.git_dir), {_fetched(root): linked})

    def _take(self, root: Root, theirs: str) -> None:
        """What was edited here meanwhile stays."""
        repository, ours = self._workspace.repository(root), root.commit or root.base
        common = repository.ask("merge-base", ours, theirs)
        if common == theirs:
            return
        if common != ours:
            tree, conflicts = merge(repository, ours, theirs, root.submitted)
            if conflicts:
                raise Refused(
                    f"The peer's work conflicts with edits in {root.path}, in {name_files(conflicts)}; "
                    f"run `git merge {_fetched(root)}` there, then resume the job."
                )
            theirs = repository.commit(tree, [ours, theirs], f"Merge the work of {self._peer.name}")
        self._workspace.worktree(root).set_files(theirs)
        checkouts = dict(zip((each.path for each in root.submodules), self._workspace.submodules(root), strict=True))
        for module, linked in submodule_commits(self._remote, root, theirs):
            if checkouts[module.path].is_checked_out:
                checkouts[module.path].set_files(linked)


def _fetched(root: Root) -> str:
    return f"refs/coding-jobs/peer/{Path(root.admin_dir).name}"
