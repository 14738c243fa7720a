"""A machine whose user is not root, for a suite that runs as root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.machine import CODING_JOBS, Machine
from tests.support.programs import PATH, ROOT

_NOBODY = 65534


def _as_nobody():
    """Python or the checkout may lie in a folder that only root can enter. A private mount shows just those parts."""
    needed = [ROOT, Path(sys.prefix), Path(sys.base_prefix), *map(Path, PATH.split(os.pathsep))]
    covers, mounts = {}, []
    for path in sorted({form for each in needed if each.exists() for form in (each, each.resolve())}):
        if closed := next((folder for folder in reversed(path.parents) if not folder.stat().st_mode & 1), None):
            covers[closed] = ["--tmpfs", closed]
            mounts += ["--dir", path, "--ro-bind", path, path]
    view = ["bwrap", "--dev-bind", "/", "/", *(word for cover in covers.values() for word in cover), *mounts]
    setpriv = shutil.which("setpriv", path=PATH)
    return [*(view if covers else []), setpriv, f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]


class OrdinaryMachine(Machine):
    def git(self, *arguments, cwd=None):
        return super().git("-c", "safe.directory=*", *arguments, cwd=cwd)

    def spawn(self, *arguments, cwd=None, env=None):
        """What the test has written meanwhile becomes the user's first."""
        owner = f"{_NOBODY}:{_NOBODY}"
        subprocess.run(["chown", "-hR", owner, self.folder], check=True)
        subprocess.run(["chown", owner, self.home.data], check=True)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = [*_as_nobody(), CODING_JOBS, *map(str, arguments)]
        return subprocess.Popen(argv, cwd=cwd or self.repo, env=self.env | (env or {}), text=True, **pipes)
