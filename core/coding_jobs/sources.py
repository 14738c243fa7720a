"""Turns the options that name repositories into what the dispatcher needs to know about them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from coding_jobs.checkout import Checkout, checked_out_at, inspect_checkout, is_url
from coding_jobs.errors import BadInput
from coding_jobs.git import Git
from coding_jobs.home import Home
lazy from coding_jobs.exchange.urls import check_out_url

# The client alone acts on these; the dispatcher gets `sources` instead.
RESOLVED_OPTIONS = ("repo", "base", "root", "dirty")
SOURCE_OPTIONS = (*RESOLVED_OPTIONS, "branch", "target", "workspace", "worktree", "session_id")


def _path(text: str) -> Path:
    try:
        return Path(os.path.realpath(os.path.expanduser(text)))
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists; change into a repository, or pass --repo.") from None


def _text(name: str, value: object) -> str:
    """JSON can give a number where a name was meant, and characters that no program can be passed."""
    if not isinstance(value, str | int | Path) or re.search("[\0\ud800-\udc7f\udd00-\udfff]", str(value)):
        raise BadInput(f"{name} is not a usable name or path; give it as plain text.")
    return str(value)


class Sources:
    def __init__(self, options: Mapping[str, Any], report: Callable[[str], None] = lambda line: None) -> None:
        """`report` gets the progress of a download."""
        self._report = report
        self._options = {**options, "workspace": str(options.get("workspace") or "").lower()}
        for name in ("repo", "base", "branch", "target"):
            if options.get(name) is not None:
                self._options[name] = _text(name, options[name])
        self._notes: list[str] = []
        self._check_combination()
        self.checkouts = {} if options.get("worktree") else self._find()
        self.described = [self._describe(name, checkout) for name, checkout in self.checkouts.items()]

    def notes(self) -> list[str]:
        """What the job does not get. This takes a `git status`, so it is asked after the job is on its way."""
        if self._options.get("dirty") or self._options.get("workspace") == "current":
            return self._notes
        return [
            f"Your uncommitted changes{f' in {name}' if name else ''} are left out; --dirty would include them."
            for name, checkout in self.checkouts.items()
            if checkout.has_uncommitted_changes()
        ]

    def _check_combination(self) -> None:
        given = {name for name, value in self._options.items() if value}
        clashes = {"--dirty": {"base"} if "dirty" in given else set()}
        if "worktree" in given:
            clashes["--worktree"] = {"base", "dirty", "root", "branch", "session_id"}
        if self._options.get("workspace") == "current":
            clashes["--workspace current"] = {"base", "root", "branch", "worktree"}
        for option, excluded in clashes.items():
            if other := sorted(excluded & given):
                raise BadInput(f"{option} cannot be combined with --{other[0].replace('_', '-')}; leave one out.")

    def _find(self) -> dict[str | None, Checkout]:
        options = self._options
        named: dict[str | None, Checkout] = {}
        for entry in options.get("root") or []:
            name, _, path = _text("root", entry).partition("=")
            if not path or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,60}", name, re.ASCII) or name in named:
                raise BadInput(
                    f"--root takes NAME=PATH, each with a name of its own in letters and digits, not {entry!r}."
                )
            named[name] = self._inspect(path)
        if len({checkout.git_dir for checkout in named.values()}) < len(named):
            raise BadInput("Two roots are the same repository; name each repository once.")
        try:
            own = self._inspect(options.get("repo") or ".")
        except BadInput:
            # A session of ours brings its own repository.
            if options.get("repo") or not (named or (options.get("session_id") and not options.get("base"))):
                raise
            return named
        if not named:
            return {None: own}
        if all(checkout.git_dir != own.git_dir for checkout in named.values()):
            name = re.sub(r"[^A-Za-z0-9_-]", "-", own.name).strip("-_")[:60] or "repo"
            return {f"{name}-main" if name in named else name: own, **named}
        return named

    def _inspect(self, place: str) -> Checkout:
        if not is_url(place):
            return inspect_checkout(_path(place), self._options.get("base"))
        return check_out_url(Home.locate(), place, self._options.get("base"), self._report)

    def _describe(self, name: str | None, checkout: Checkout) -> dict[str, Any]:
        options, base = self._options, checkout.base
        if options.get("dirty") and not checkout.is_bare and options.get("workspace") != "current":
            base, notes = checkout.snapshot()
            self._notes += notes
        tip = self._existing_branch(checkout)
        if tip and tip != base and (options.get("base") or options.get("dirty")):
            raise BadInput(f"The branch {options['branch']} exists at another commit; choose a new name for --branch.")
        target, named = options.get("target"), options.get("base") and checkout.own_branch_named(options["base"])
        if target and not checkout.branch_tip(target):
            raise BadInput(f"{checkout.url or checkout.repo} has no branch {target!r}; give --target one that exists.")
        return {
            "name": name,
            "repo": str(checkout.repo),
            "git_dir": str(checkout.git_dir),
            "own_git_dir": None if checkout.is_bare else str(checkout.own_git_dir),
            "base": tip or base,
            "is_snapshot": base != checkout.base,
            "branch_exists": bool(tip),
            "checked_out": checkout.head.removeprefix("refs/heads/") if checkout.head != "HEAD" else None,
            "base_branch": named if named and named != options.get("branch") else None,
            "url": checkout.url,
            "folder": checkout.folder,
            "settings": checkout.settings_text(),
            "packages": checkout.packages(tip or base),
        }

    def _existing_branch(self, checkout: Checkout) -> str | None:
        if not (branch := self._options.get("branch")):
            return None
        git = Git(checkout.repo, git_dir=checkout.git_dir)
        if git.try_to("check-ref-format", "--branch", str(branch)) != branch:
            raise BadInput(f"{branch!r} cannot be the name of a branch; give --branch another.")
        tip = checkout.branch_tip(branch)
        if tip and (place := checked_out_at(git, branch)):
            raise BadInput(f"The branch {branch} is checked out in {place}; give --branch another, or use --base.")
        return tip or checkout.remote_branch_tip(branch)
