"""The user's git settings as a job gets them: how files and commits look, and nothing that logs in or signs."""

import re
from typing import NamedTuple

_KEPT = re.compile(
    r"user\.(name|email)|(author|committer|filter|diff|merge|alias|branch|submodule|pull|rebase|log|status)\..+"
    r"|(apply|blame|grep|i18n|index|pretty|rerere|format|mailmap)\..+|init\.defaultbranch|commit\.cleanup"
    r"|core\.(autocrlf|eol|safecrlf|filemode|ignorecase|symlinks|precomposeunicode|sparsecheckout(cone)?|whitespace"
    r"|quotepath|abbrev|commentchar|hookspath|excludesfile|attributesfile)"
    r"|remote\..+\.(url|fetch|promisor|partialclonefilter)|extensions\.(objectformat|partialclone)"
    r"|lfs\.(fetchinclude|fetchexclude|url)"
)
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]+@")
Entries = list[tuple[str, str]]
ASK_SETTINGS = ("config", "--list", "--show-scope", "-z")


class GitSettings(NamedTuple):
    of_user: Entries
    of_repository: Entries

    @classmethod
    def parse(cls, listing: str) -> "GitSettings":
        """`listing` is git's answer to ASK_SETTINGS."""
        settings, fields = cls([], []), listing.split("\0")
        for scope, entry in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = _URL_LOGIN.sub("", entry).partition("\n")
            if _KEPT.fullmatch(key) and scope in ("global", "local", "worktree"):
                entries = settings.of_user if scope == "global" else settings.of_repository
                entries.append((key, value if has_value else "true"))
        return settings

    def get(self, key: str) -> str | None:
        return dict([*self.of_user, *self.of_repository]).get(key)


def as_config_file(entries: Entries) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in entries:
        section, _, name = key.rpartition(".")
        kind, has_name, which = section.partition(".")
        lines.append(f"[{kind}{f' {quoted(which)}' if has_name else ''}]\n\t{name} = {quoted(value)}\n")
    return "".join(lines).encode(errors="surrogateescape")
