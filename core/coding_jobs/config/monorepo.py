"""A repository's settings as they hold in one of its packages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from coding_jobs.models import OuterSetup
from coding_jobs.settings import parse_repo_settings
from coding_jobs.spec import Package


class SettingsInPackage(NamedTuple):
    package: str
    values: dict[str, Any]
    setup_folder: str  # a command runs where the file lies that names it
    verify_folder: str
    outer_setups: list[OuterSetup]

    def as_fields(self, setup: str | None, is_verify_from_files: bool) -> dict[str, Any]:
        """Of a root. A `setup` that is not that of the files runs in the package."""
        setup_folder = self.setup_folder if setup == self.values.get("setup") else self.package
        is_verify_above = "verify" in self.values and len(self.verify_folder) < len(setup_folder)
        return {
            "package": self.package,
            "setup": setup,
            "setup_folder": setup_folder,
            "outer_setups": self.outer_setups,
            "needs_outer_setups": is_verify_from_files and is_verify_above,
        }


def settings_in(top: str, packages: Sequence[Package]) -> SettingsInPackage:
    """`top` is the text of the top's file, and `packages` are nearest first. Each overrides those around it."""
    values = parse_repo_settings(top).model_dump(exclude_none=True)
    setup_folder, verify_folder, outer = "", "", []
    for package in reversed(packages):
        own = parse_repo_settings(package.settings, f"{package.folder}/").model_dump(exclude_none=True)
        if "setup_inputs" in own:
            own["setup_inputs"] = [f"{package.folder}/{entry}" for entry in own["setup_inputs"]]
        if "setup" in own or (package.has_lock_file and values.get("setup") != ""):
            outer.append(OuterSetup(folder=setup_folder, command=values.pop("setup", None)))
            setup_folder = package.folder
        verify_folder = package.folder if "verify" in own else verify_folder
        values |= own
    return SettingsInPackage(packages[0].folder if packages else "", values, setup_folder, verify_folder, outer)
