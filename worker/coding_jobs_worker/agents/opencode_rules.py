"""OpenCode's `permission` from several files as one list, in which the last pattern that matches decides."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

_FORMER_NAMES = dict.fromkeys(["write", "patch", "multiedit"], "edit")
_Rules = list[tuple[str, bool]]  # each pattern, and whether it denies


def _rules_for(tool: str, source: Any) -> Iterator[tuple[str, bool]]:
    for name, theirs in source.items() if isinstance(source, dict) else [("*", source)]:
        if fnmatchcase(tool, _FORMER_NAMES.get(name, name)):
            patterns = theirs if isinstance(theirs, dict) else {"*": theirs}
            yield from ((pattern, act == "deny") for pattern, act in patterns.items())


def _denies(rules: _Rules, text: str) -> bool:
    return next((denies for pattern, denies in reversed(rules) if fnmatchcase(text, pattern)), False)


def kept_patterns(tool: str, sources: list[Any], usual: str) -> dict[str, str]:
    """What any file denies is denied. A file can make exceptions only to its own denials; all else gets `usual`."""
    files = [list(_rules_for(tool, source)) for source in sources]
    kept: _Rules = [("*", False)]
    for rules in sorted(files, key=lambda rules: not _denies(rules, "*")):
        for number, (pattern, denies) in enumerate(rules):
            is_exception = _denies(rules[:number], pattern) and not any(_denies(each, pattern) for each in files)
            if (denies and _denies(rules, pattern)) or is_exception:
                kept.append((pattern, denies))
    # One file's exception may be wider than another's denial.
    kept += [(pattern, True) for pattern, denies in kept if denies and not _denies(kept, pattern)]
    patterns: dict[str, str] = {}
    for pattern, denies in kept:
        patterns.pop(pattern, None)
        patterns[pattern] = "deny" if denies else usual
    return patterns
