"""What a folder's pyproject.toml and requirements files ask to have installed."""

import re
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

_FOR_TESTS = ("dev", "develop", "development", "test", "tests", "testing")
_USUAL_REQUIREMENTS = {"", "base", "common", *_FOR_TESTS}


def text_in(folder: Path, name: str) -> str:
    """Empty unless it is a plain file: an agent may have left a pipe, or a link to one of the user's."""
    path = folder / name
    return path.read_text("utf-8-sig", "replace") if path.is_file() and not path.is_symlink() else ""


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := parent.get(name), dict) else {}


def _texts(entries: object) -> list[str]:
    return [each for each in entries if isinstance(each, str)] if isinstance(entries, list) else []


class PythonProject:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: dict[str, Any] = {}
        with suppress(tomllib.TOMLDecodeError):  # the project's own tools will say what is wrong
            self._file = tomllib.loads(text_in(folder, "pyproject.toml"))
        self._project = _table(self._file, "project")
        self.name = str(self._project.get("name", ""))
        self.extras = [name for name in _table(self._project, "optional-dependencies") if name in _FOR_TESTS]

    @property
    def is_installable(self) -> bool:
        """An application may have a [project] only to list its dependencies."""
        has_sources = self._project and (self._folder / "src").is_dir()
        return bool("build-system" in self._file or has_sources or (self._folder / "setup.py").is_file())

    def requirements_files(self) -> list[str]:
        """Those for running and testing. Others, as for the docs or a GPU, only if nothing else lists any."""
        patterns = ("requirements*.txt", "*[-_]requirements.txt", "requirements/*.txt")
        names = sorted({str(path.relative_to(self._folder)) for each in patterns for path in self._folder.glob(each)})
        usual = [name for name in names if re.sub(r"requirements|\.txt$|[-_./]", "", name) in _USUAL_REQUIREMENTS]
        return usual or ([] if self.is_installable else names)

    def listed_packages(self) -> list[str]:
        """Those that pip does not find by itself: the groups for testing, and an application's dependencies."""
        groups, listed = _table(self._file, "dependency-groups"), list[str]()
        wanted = [name for name in groups if name in _FOR_TESTS]
        for name in wanted:
            entries = groups[name] if isinstance(groups[name], list) else []
            included = (str(each.get("include-group")) for each in entries if isinstance(each, dict))
            wanted += [other for other in included if other in groups and other not in wanted]
            listed += _texts(entries)
        if not self.is_installable:
            optional = _table(self._project, "optional-dependencies")
            listed += _texts(self._project.get("dependencies"))
            listed += [each for name in self.extras for each in _texts(optional[name])]
        return list(dict.fromkeys(listed))

    def pip_arguments(self) -> str:
        words = [word for name in self.requirements_files() for word in ("-r", name)]
        if self.is_installable:
            words += ["-e", f".[{','.join(self.extras)}]" if self.extras else "."]
        return shlex.join([*words, *self.listed_packages()])
