"""The user's git settings as a job gets them: without what logs in, signs or looks like a secret."""

import re
from typing import NamedTuple

# Of git's own sections these are dropped, since they hold logins, sign, or are about the real directory.
_DROPPED = re.compile(
    r"(http|credential|url|sendemail|imap|svn|svn-remote|gpg|include|includeif|safe|protocol|maintenance|gc|receive"
    r"|uploadpack|transfer|fetch|push|feature|worktree|trace2|tag|commit|user|core|remote|lfs|extensions)\..+"
    r"|.+\.[^.]*(token|pass|secret|key$|auth|credential|cookie|url$|webhook)[^.]*"
)
_KEPT_ANYWAY = re.compile(
    r"user\.(name|email)|commit\.cleanup|submodule\..+\.url|alias\..+"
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
    def parse(cls, listing: str) -> GitSettings:
        """`listing` is git's answer to ASK_SETTINGS."""
        settings, fields = cls([], []), listing.split("\0")
        for scope, entry in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = _URL_LOGIN.sub("", entry).partition("\n")
            is_kept = _KEPT_ANYWAY.fullmatch(key) or not _DROPPED.fullmatch(key)
            if is_kept and scope in ("global", "local", "worktree"):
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
