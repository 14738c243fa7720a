"""A commit's subject in the style of a repository's recent log."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from coding_jobs.git import Git
from coding_jobs.workspace.kinds import declares_dependencies, tests_among

WIDTH = 72
_RECENT = 20
_TYPES = ("feat", "fix", "perf", "refactor", "revert", "build", "ci", "docs", "test", "style", "chore")  # by weight
CONVENTIONAL = re.compile(rf"({'|'.join(_TYPES)})(\([^)]*\))?!?: ")
_AREA = re.compile(r"([\w./-]+): ")
_TICKET = re.compile(r"\b[A-Z][A-Z0-9]+-\d+\b")
_TICKET_FIRST = re.compile(rf"\[?({_TICKET.pattern})\]?:? ")
_POLITE = re.compile(r"(?i)^((hey|hi|ok|now|please|(can|could|would) you|i (want|need) you to|let's)[, ]+)+")
_TYPE_BY_WORDS = {
    "fix": r"^(fix|repair|correct|resolve|stop|prevent|handle|avoid)|\b(bug|crash|broken|fail|wrong)",
    "perf": r"^(speed|optimi[sz]e)|\bfaster\b",
    "refactor": r"^(refactor|rename|move|extract|simplify|split|clean|tidy|remove|delete)",
}
_LINTERS = "commitlint|config-conventional|conventional-pre-commit|commitizen"
_LINTERS_FILES = (":(glob)*commitlint*", ":(glob).commitlint*", "package.json", ".pre-commit-config.yaml")


def weight(subject: str) -> int:
    """Lower for a commit that says more about a change as a whole."""
    return _TYPES.index(found[1]) if (found := CONVENTIONAL.match(subject)) else 0


def _fitted(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    start = text[: width + 1]
    clause = re.match(r"(.{20,}?)(?:[,;:]| (?:and|so|because|which|that|when|but)) ", start)
    return (clause[1] if clause else start.rpartition(" ")[0] or text[:width]).rstrip(" ,;:.")


def _type_of(text: str, paths: Sequence[str]) -> str:
    if all(re.search(r"(?i)\.(md|rst|adoc)$|(^|/)docs?/", path) for path in paths):
        return "docs"
    if len(tests_among(paths)) == len(paths):
        return "test"
    if all(path.startswith((".github/", ".gitlab-ci", ".circleci/")) for path in paths):
        return "ci"
    by_words = (name for name, words in _TYPE_BY_WORDS.items() if re.search(words, text.lower()))
    return next(by_words, "build" if all(map(declares_dependencies, paths)) else "feat")


def _lower_first(text: str, must: bool = False) -> str:
    """A name keeps its capitals. commitlint takes one only in backticks."""
    first, space, rest = text.partition(" ")
    if re.fullmatch(r"[^\W\d_]+[,:]?", first) and first[1:] == first[1:].lower():
        return f"{first.lower()}{space}{rest}"
    return f"`{first}`{space}{rest}" if must and first[:1].isupper() else text


class Style:
    def __init__(self, repository: Git, commit: str) -> None:
        self._repository = repository
        self._commit = commit

    @cached_property
    def _recent(self) -> list[str]:
        log = ("log", "--no-show-signature", "--no-merges", f"-{_RECENT}", "--format=%s", self._commit, "--")
        return self._repository(*log).splitlines()

    def _is_usual(self, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.match(subject)) for subject in self._recent) >= max(len(self._recent), 1)

    @cached_property
    def is_conventional(self) -> bool:
        grep = ("grep", "--quiet", "--extended-regexp", _LINTERS, self._commit, "--", *_LINTERS_FILES)
        return self._is_usual(CONVENTIONAL) or self._repository.try_to(*grep) is not None

    def subject(self, task: str, paths: Sequence[str], is_prose: bool = True) -> str:
        """For a change to these paths. What is not prose, as a shell command, keeps its letters."""
        text = " ".join(task.strip().partition("\n\n")[0].split())
        if is_prose or text.startswith("# "):
            text = _POLITE.sub("", re.split(r"(?<=\w\w)[.?!](?: |$)", text.lstrip("#*- "))[0]) or text
        if CONVENTIONAL.match(text):
            return _fitted(text, WIDTH)
        if self.is_conventional:
            kind, text = _type_of(text, paths), re.sub(r"(?i)^fix:? (?=\S+ \S)", "correct ", text)
            return _fitted(f"{kind}: {_lower_first(text, must=True)}".rstrip("."), WIDTH)
        if not is_prose:
            return _fitted(text, WIDTH)
        prefix, text = self._prefix(task, text, paths)
        starts = [_TICKET_FIRST.sub("", _AREA.sub("", each, 1) if prefix else each, 1)[:1] for each in self._recent]
        if sum(map(str.islower, starts)) > sum(map(str.isupper, starts)):
            text = _lower_first(text)
        elif text.partition(" ")[0].isalpha() and text.partition(" ")[0].islower():
            text = text[0].upper() + text[1:]
        return _fitted(prefix + text, WIDTH)

    def _prefix(self, task: str, text: str, paths: Sequence[str]) -> tuple[str, str]:
        """A ticket or an area, where the log has those. Also returns the text without it."""
        if self._is_usual(_TICKET_FIRST):
            sample, ticket = next(filter(None, map(_TICKET_FIRST.match, self._recent))), _TICKET.search(task)
            rest = ticket and " ".join(re.sub(rf"[\[(]?{ticket[0]}[\])]?:?", "", text).split())
            return (sample[0].replace(sample[1], ticket[0]), rest) if ticket and rest else ("", text)
        if self._is_usual(_AREA) and not _AREA.match(text) and paths:
            log = ("--literal-pathspecs", "log", "--no-show-signature", "-10", "--format=%s", self._commit, "--")
            folders = {path.rpartition("/")[0] or path for path in paths[:20]}
            areas = Counter(each[1] for each in map(_AREA.match, self._repository(*log, *folders).splitlines()) if each)
            return f"{areas.most_common(1)[0][0] if areas else paths[0].partition('/')[0]}: ", text
        return "", text
