"""Holds what the fleet says against the jobs' own marks, the webhook's posts, the process table and git."""

import re
import subprocess
from collections import Counter
from contextlib import suppress
from datetime import datetime

import psutil

from tests.chaos.merging import USERS_OWN
from tests.chaos.work import CANNOT_WRITE, COMMITTED, LINES
from tests.support.lab import eventually

_CANNOT_WRITE = "no space left|make room on the disk|(unable to|failed to|could ?n.t) write|write error"
_NOTICED_WITHIN = 1  # second


class Judge:
    def __init__(self, lab, laptop, work, user, receiver, full_disks):
        self._lab, self._laptop, self._work, self._receiver = lab, laptop, work, receiver
        self._lines, self._fetched = user.lines, user.fetched
        self._merger, self._full_disks = user.merger, full_disks
        self._jobs = {}

    def violations(self, is_done):
        yield from self._processes_left() if is_done else ["The work came to a standstill."]
        job_ids = [job_id for line in self._lines.values() for job_id in line]
        self._jobs = {job["id"]: job for job in self._laptop.api.look_up(job_ids)}
        self._bring_back()
        for check in (
            self._lost,
            self._failed,
            self._repeated,
            self._unsaved,
            self._not_only_work,
            self._merges,
            self._logs,
            self._notices,
            self._repositories,
        ):
            yield from check()
        yield from (f"Two agents shared a worktree: {marks}" for marks in self._work.marks("crowded").values())
        yield from (f"Our own code crashed; see {log.name} of {log.parent}." for log in self._lab.complaints())

    def figures(self):
        jobs, posts = self._jobs.values(), Counter(post.headers["webhook-id"] for post in self._receiver.posts)
        return {
            "jobs, with resumes": len(jobs),
            "endings": dict(Counter(" ".join(filter(None, [job["status"], job["reason"]])) for job in jobs)),
            "further attempts of failover jobs": sum(len(job["attempts"][1:]) for job in jobs),
            "runs of an agent": sum(map(len, self._work.marks("started").values())),
            "merges": len(self._merger.merged),
            "side refs": sum(len(job["late_commits"]) for job in jobs),
            "notices": len(posts),
            "notices that came again, with the same id": sum(count > 1 for count in posts.values()),
        }

    def _leftovers(self):
        """An idle worker has a zygote, a keeper and a spare runner."""
        found = []
        for name, worker in self._lab.workers.items():
            with suppress(psutil.Error):
                running = [each for each in worker.machine.host.processes() if each.pid != worker.process.pid]
                commands = [each.cmdline() for each in running]
                found += [(name, words) for words in commands] if len(commands) > 3 else []
                found += [(name, words) for words in commands if "coding_jobs_worker.zygote" not in words]
            found += [(name, mark.name) for mark in worker.machine.home.job_logs.glob("*.unsent")]
        return found

    def _processes_left(self):
        try:
            eventually(lambda: not self._leftovers())
        except AssertionError:
            yield f"Processes or unsent work are left: {self._leftovers()}"

    def _bring_back(self):
        """As the client's `show` does."""
        for job in self._jobs.values():
            if job["late_commits"] or (job["status"] == "succeeded" and job["id"] not in self._fetched):
                self._laptop.fetched(job["id"])

    def _files_at(self, ref):
        listing = ["git", "ls-tree", "-r", "--name-only", ref]
        return subprocess.run(listing, cwd=self._laptop.repo, capture_output=True, text=True).stdout.split()

    def _place_of(self, task):
        return "main" if task in self._merger.merged else self._jobs[self._lines[task][-1]]["branch"]

    def _lost(self):
        finished = self._work.marks("finished")
        for task in self._work.tasks:
            job = self._jobs[self._lines[task][-1]] if task in self._lines else None
            if not job or job["status"] != "succeeded":
                yield f"{task} was not done: {job and (job['id'], job['status'], job['phase'], job['waiting_for'])}"
            # Any of its runs, since one on a machine that slept can finish after its successor.
            elif not any(
                {f"done-{task}", run.file} <= {*self._files_at(self._place_of(task))} for run in finished[job["id"]]
            ):
                yield f"{task} is said to be done by {job['id']}, but its mark or its files on the client are missing."

    def _failed(self):
        """Only a write may fail a job, and only while its worker's disk or the dispatcher's was full."""
        for job in (job for job in self._jobs.values() if job["status"] == "failed"):
            began, ended = (datetime.fromisoformat(job[name]).timestamp() for name in ("started_at", "finished_at"))
            was_full = any(
                machine in ("hub", job["worker"]) and since - _NOTICED_WITHIN < ended and began < until
                for machine, since, until in self._full_disks
            )
            could_not_write = job["exit_code"] == CANNOT_WRITE or re.search(_CANNOT_WRITE, job["error"], re.IGNORECASE)
            if not (was_full and could_not_write):
                yield f"{job['id']} failed: {job['error']}"

    def _not_only_work(self):
        for task, line in self._lines.items():
            files = self._files_at(self._jobs[line[-1]]["commit"] or "main")
            others = {name for name in files if not name.startswith(("by-", "done-"))}
            if wrong := others ^ {*COMMITTED, *USERS_OWN}:
                logs = "\n".join(map(self._laptop.log, line))
                yield f"The result of {task} has or lacks {sorted(wrong)[:5]}, which is not its work:\n{logs}"

    def _merges(self):
        """Each once, with the user's checkout as it should be and nothing left over."""
        git, merger = self._laptop.git, self._merger
        yield from (f"A command crashed: {said}" for said in merger.crashes)
        yield from (
            f"{task} was not merged: {merger.last_errors[task]}" for task in merger.wanted.keys() - merger.merged
        )
        if sorted(titles := git("log", "--format=%s", "main").split("\n")[:-2]) != sorted(merger.merged):
            yield f"main has the commits {titles}, and the user has merged {merger.merged}."
        if changed := git("log", "--format=", "--name-only", "--", ":!by-*", ":!done-*").split()[len(COMMITTED) + 1 :]:
            yield f"Merges have changed {len(changed)} files that are no task's work: {git('log', '--stat')[:2000]}"
        if (status := git("status", "--porcelain")) != "M README.md":
            yield f"The user's checkout has changed: {status}"
        if {name: (self._laptop.repo / name).read_text() for name in USERS_OWN} != USERS_OWN:
            yield "The user's uncommitted work is lost."
        if left := [line for line in git("worktree", "list").splitlines() if "check-" in line]:
            yield f"Scratch worktrees are left: {left}"

    def _repeated(self):
        for job_id, marks in self._work.marks("started").items():
            if not (job := self._jobs.get(job_id)):
                yield f"{job_id} ran, but nobody asked for it."
            elif len(marks) > (len(job["attempts"]) if self._work.tasks[marks[0].task]["failover"] else 1):
                yield f"{job_id} ran {len(marks)} times."

    def _unsaved(self):
        """Whatever any run wrote is in its task's branch or in main, or on a side ref, on the client."""
        wrote = self._work.marks("wrote")
        for task, line in self._lines.items():
            refs = [self._place_of(task)]
            for job_id in line:
                late = range(len(self._jobs[job_id]["late_commits"]))
                refs += [f"refs/coding-jobs/late/{job_id}/{number + 1}" for number in late]
            if missing := {mark.file for each in line for mark in wrote[each]} - {
                name for ref in refs for name in self._files_at(ref)
            }:
                yield f"The work {missing} is in no branch or side ref: {[self._jobs[each] for each in line]}"

    def _logs(self):
        """A machine that is lost can take a job's latest lines along, so only whole runs are counted."""
        for job in self._jobs.values():
            events = list(self._laptop.api.events(job["id"], follow=False)) if job["finished_at"] else []
            numbers, last_run = [event["seq"] for event in events], []
            for event in events:
                last_run = [] if event["text"].startswith("running on") else [*last_run, *event["text"].split("\n")]
            if numbers != sorted(set(numbers)):
                yield f"The events of {job['id']} are doubled or out of order."
            lines = [line for line in last_run if line.startswith("line ")]
            if job["status"] == "succeeded" and lines != [f"line {number + 1}" for number in range(LINES)]:
                yield f"The log of {job['id']} has the lines {lines}."

    def _notices(self):
        told = {(post.json["data"]["job_id"], post.json["data"]["status"]) for post in self._receiver.posts}
        ended = {(job["id"], job["status"]) for job in self._jobs.values() if job["finished_at"]}
        yield from (f"The notices and the endings differ in {each}." for each in told ^ ended)

    def _repositories(self):
        folders = [self._laptop.repo / ".git", *self._lab.hub.home.exchange.glob("repositories/*/[!.]*")]
        folders += [
            each for name in self._lab.workers for each in self._lab.machine(name).home.repositories.glob("*/[!.]*")
        ]
        for folder in folders:
            checked = subprocess.run(
                ["git", f"--git-dir={folder}", "fsck", "--no-dangling"], capture_output=True, text=True
            )
            if checked.returncode:
                yield f"git fsck fails in {folder}: {checked.stdout[:500]} {checked.stderr[:500]}"
