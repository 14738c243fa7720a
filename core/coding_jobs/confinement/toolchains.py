"""What of the user's own files a job needs in order to run the programs on their PATH."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from coding_jobs.confinement.layout import SYSTEM_FOLDERS
from coding_jobs.confinement.secrets import config_home, credential_paths, looks_like_key_file
from coding_jobs.text import read_user_file

# Beside the system's folders: what its packages keep elsewhere.
_SYSTEM_DATA = (
    *("/opt", "/gnu/store", "/var/cache/fontconfig", "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/gems"),
    *("/var/lib/texmf", "/var/lib/ghc", "/var/lib/ca-certificates"),
)
# A folder of one of these names, with or without a leading dot, is a version manager's home.
_MANAGERS = frozenset(
    {"pyenv", "rbenv", "nodenv", "goenv", "jenv", "nvm", "fnm", "volta", "asdf", "mise", "sdkman", "rustup", "rvm"}
    | {"ghcup", "opam", "bun", "deno", "dotnet", "juliaup", "pixi", "rye", "pnpm", "pipx", "tfenv", "elan"}
)
_VERSIONS = ("versions", "toolchains")  # there, where one can be a link to any place
# A folder that has one of these is an installation as a whole: an environment, conda, Homebrew, Go, a JDK, Node.
_INSTALLATION_MARKS = (
    *("pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool", "lib/jrt-fs.jar", "include/node", "lib/rustlib"),
    *("bin/cache/dart-sdk", "platform/gsutil"),
)
_KEPT_IN_GIT = {"Cellar", "bin/cache/dart-sdk"}  # any other folder with a .git is a project
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin", ".bin")
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "share")
# A program -> the folders that it keeps its toolchains in: a variable that moves one, and its usual place.
_HOMES = {
    "rustup": [("RUSTUP_HOME", "~/.rustup")],
    "uv": [("UV_PYTHON_INSTALL_DIR", "$DATA/uv/python")],
    "mise": [("MISE_DATA_DIR", "$DATA/mise"), ("", "$STATE/mise/trusted-configs")],
    "asdf": [("ASDF_DATA_DIR", "~/.asdf")],
    "pyenv": [("PYENV_ROOT", "~/.pyenv")],
    "rbenv": [("RBENV_ROOT", "~/.rbenv")],
    "volta": [("VOLTA_HOME", "~/.volta")],
    "node": [("NVM_DIR", "~/.nvm")],
}
_ROOT_VARIABLES = ("JAVA_HOME", "GOROOT", "DOTNET_ROOT", "ANDROID_HOME", "SDKROOT", "DEVELOPER_DIR")
_VERSION_FILES = (".tool-versions", ".python-version", ".node-version", ".nvmrc", ".ruby-version")
_IN_SYSTEM = tuple(f"{folder}/" for folder in SYSTEM_FOLDERS)
_MOST_SINGLE_PROGRAMS = 200


class Toolchains(NamedTuple):
    shown: list[Path]
    hidden: list[Path]  # inside those
    variables: dict[str, str]


def toolchains(environment: Mapping[str, str], checkouts: tuple[Path, ...] = ()) -> Toolchains:
    """Of the `checkouts` only installed dependencies count, such as a virtual environment."""
    return _toolchains(tuple(each for each in environment.items() if not each[0].startswith("CODING_JOBS_")), checkouts)


def needed_to_run(program: Path, environment: Mapping[str, str]) -> list[Path]:
    """One program and its installation, wherever that lies."""
    if os.path.realpath(program).startswith(_IN_SYSTEM):
        return [program]
    finder = _Finder(environment)
    return [program, *finder.installation(program.parent), *finder.installation(program.resolve().parent)]


def needed_by_hooks(hooks: Iterable[Path], environment: Mapping[str, str]) -> Iterator[Path]:
    """A hook that a tool has installed names that tool by its whole path, which may be in the user's checkout."""
    for hook in filter(Path.is_file, hooks):
        yield hook  # it may be a link
        for program in map(Path, set(re.findall(r"/[\w./@+-]+", hook.read_text(errors="replace")))):
            yield from needed_to_run(program, environment) if _is_program(program) else []


@lru_cache(maxsize=4)
def _toolchains(variables: tuple[tuple[str, str], ...], checkouts: tuple[Path, ...]) -> Toolchains:
    finder = _Finder(environment := dict(variables))
    found = [path for entry in environment["PATH"].split(os.pathsep) if entry for path in finder.entry(Path(entry))]
    found += [*finder.managed(), *(finder.home / name for name in _VERSION_FILES)]
    homes = (path for path in set(found) if path.name.removeprefix(".") in _MANAGERS)
    found += [link for home in homes for name in _VERSIONS for link in (home / name).glob("*") if link.is_symlink()]
    browsers = finder.browsers()

    def may_show(path: Path) -> bool:
        real = path.resolve()
        is_installed = "node_modules" in real.parts or (real / "pyvenv.cfg").exists() or (real / "conda-meta").exists()
        return finder.is_narrow(real) and (is_installed or not any(map(real.is_relative_to, checkouts)))

    existing = [path for path in dict.fromkeys([*found, *browsers]) if os.path.exists(path)]
    return Toolchains(
        [*map(Path, _SYSTEM_DATA), *filter(may_show, existing)],
        finder.key_files,
        {"PLAYWRIGHT_BROWSERS_PATH": str(browsers[0].parent)} if browsers else {},
    )


class _Finder:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.home = home = Path(environment["HOME"])
        self._data = Path(environment.get("XDG_DATA_HOME") or home / ".local/share")
        self._state = Path(environment.get("XDG_STATE_HOME") or home / ".local/state")
        self._cache = Path(environment.get("XDG_CACHE_HOME") or home / ".cache")
        mixed = (self._data, self._state, self._cache, config_home(environment))
        self._mixed = [f"{os.path.realpath(folder)}/" for folder in mixed]  # they hold files of every kind
        self._secrets = credential_paths(environment)
        self._homes_seen: dict[Path, list[Path]] = {}
        self.key_files: list[Path] = []

    def is_narrow(self, real: Path) -> bool:
        """It is not HOME or another folder for everything, nor one of secrets."""
        prefix = f"{real}/".replace("//", "/")
        return not any(folder.startswith(prefix) for folder in self._mixed) and real not in self._secrets

    def entry(self, folder: Path) -> Iterator[Path]:
        """For one entry of PATH."""
        real = folder.resolve()
        if f"{real}/".startswith(_IN_SYSTEM):
            yield folder  # its name may be a link elsewhere
            if not real.is_relative_to("/usr/local"):
                return
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return
        installation = self.installation(real)
        keys = [Path(each) for each in entries if looks_like_key_file(each.name)]
        is_for_programs = real.name in _PROGRAM_FOLDERS or installation or not any(map(os.DirEntry.is_dir, entries))
        if is_for_programs and self.is_narrow(real):
            yield from (folder, *installation)
            self.key_files += keys
        elif real not in self._secrets:
            programs = [path for each in entries if _is_program(path := Path(each)) and path not in keys]
            yield from filter(self._is_no_secret, programs[:_MOST_SINGLE_PROGRAMS])
        for link in filter(os.DirEntry.is_symlink, entries):
            if not os.readlink(link).startswith(_IN_SYSTEM):
                target = Path(os.path.realpath(link))
                if not any(map(target.is_relative_to, installation)) and self._is_no_secret(target):
                    yield from [Path(link), *self.installation(target.parent)] if _is_program(target) else []

    def _is_no_secret(self, path: Path) -> bool:
        return not any(map(path.resolve().is_relative_to, self._secrets))

    def installation(self, folder: Path) -> list[Path]:
        """What belongs to the programs in that folder. Never a project's other files, because it has a `bin`."""
        if folder not in self._homes_seen:
            self._homes_seen[folder] = [path for path in self._around(folder) if self.is_narrow(path)]
        return self._homes_seen[folder]

    def _around(self, folder: Path) -> Iterator[Path]:
        if f"{folder}/".startswith(_IN_SYSTEM):
            return
        for above in reversed((folder, *folder.parents)):
            is_manager = above.name.removeprefix(".") in _MANAGERS and above.parent in (self.home, self._data)
            if is_manager or above.name == "node_modules":
                yield above
                if above.name == "node_modules" or not (folder.parent / "pyvenv.cfg").exists():
                    return
        prefix = folder.parent
        if folder.name not in _PROGRAM_FOLDERS:
            return
        marks = [mark for mark in _INSTALLATION_MARKS if os.path.exists(f"{prefix}/{mark}")]
        is_project = (prefix / ".git").exists() and _KEPT_IN_GIT.isdisjoint(marks)
        if (folder.name == "shims" or marks) and not is_project:
            yield prefix
        if prefix != self.home and not is_project:
            yield from (prefix / name for name in _BESIDE_PROGRAMS if (prefix / name).is_dir())
        for line in (read_user_file(prefix / "pyvenv.cfg") or "").splitlines():
            name, _, value = map(str.strip, line.partition("="))
            if name == "home" and value.startswith("/") and (base := Path(value)) != folder:
                self._homes_seen[folder] = []  # two environments may name each other
                yield from [base, *self.installation(base.resolve())] if base.name in _PROGRAM_FOLDERS else []

    def managed(self) -> Iterator[Path]:
        """The homes that no entry of PATH leads into."""
        folders = self._environment["PATH"].split(os.pathsep)
        for program, places in _HOMES.items():
            for variable, usual in places if any(os.path.exists(f"{each}/{program}") for each in folders) else []:
                usual = usual.replace("~", str(self.home)).replace("$DATA", str(self._data))
                yield Path(self._environment.get(variable) or usual.replace("$STATE", str(self._state)))
        yield from (Path(self._environment[name]) for name in _ROOT_VARIABLES if self._environment.get(name))

    def browsers(self) -> list[Path]:
        """Playwright's, one by one, so that a job can install another beside them."""
        usual = (self._cache / "ms-playwright", self.home / "Library/Caches/ms-playwright")
        for folder in filter(Path.is_absolute, (Path(self._environment.get("PLAYWRIGHT_BROWSERS_PATH", "")), *usual)):
            with suppress(OSError):
                return [Path(each) for each in os.scandir(folder) if each.is_dir() and each.name[0] != "."]
        return []


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
