"""macOS only: a layout as a Seatbelt profile. It has not been run on a Mac."""

import json
import os
from pathlib import Path

from coding_jobs.confinement.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath "/dev"))
(deny network*)
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
(deny signal)
(allow signal (target same-sandbox))
(deny appleevent-send lsopen job-creation)
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny mach-lookup (global-name "com.apple.coreservices.launchservicesd"))
(deny file-read-data (subpath "/Users") (subpath "/Volumes") (subpath "/private/tmp") (subpath "/private/var/root"))
"""
_NO_KEYCHAIN = '(deny mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))\n'


def profile(layout: Layout) -> str:
    """The last rule that matches decides, so deeper paths come later."""
    kinds = [
        ("allow file-read*", [*layout.readable, *layout.protected]),
        ("allow file-read* file-write* network*", [layout.temp, *layout.writable, *layout.private.values()]),
        ("deny file-write*", layout.protected),
        ("deny file-read-data file-write*", [*layout.hidden, *layout.private, *layout.replaced]),
    ]
    rules = [(Path(os.path.realpath(path)), action) for action, paths in kinds for path in paths]
    rules.sort(key=lambda rule: len(rule[0].parts))
    return (_BASE if layout.uses_keychain else _BASE + _NO_KEYCHAIN) + "".join(
        f"({action} (subpath {json.dumps(str(path), ensure_ascii=False)}))\n" for path, action in rules
    )


def wrapper(layout: Layout) -> list[str]:
    return [PROGRAM, "-p", profile(layout)]
