"""Making one step on disk go wrong in a process that has `variables`."""

import json
from pathlib import Path


class DiskFaults:
    def __init__(self, folder, within):
        """`within` names the functions whose steps count."""
        folder.mkdir()
        self._folder, self._within = folder, within
        self.variables = {"PYTHONPATH": str(Path(__file__).with_name("crash_site")), "CRASH_POINTS": str(folder)}

    def order(self, how, at):
        """It hits the first step from number `at` on that can go wrong in that way."""
        (self._folder / "steps").write_text("")
        (self._folder / "draft").write_text(json.dumps({"within": self._within, "at": at, "how": how}))
        (self._folder / "draft").rename(self._folder / "order")

    def has_hit(self):
        return not (self._folder / "order").exists()

    def withdraw(self):
        """Returns whether it has hit."""
        try:
            (self._folder / "order").unlink()
        except FileNotFoundError:
            return True
        return False

    def steps(self):
        """Those taken since the order, each with the ways in which it can go wrong."""
        return [json.loads(line) for line in (self._folder / "steps").read_text().splitlines()]
