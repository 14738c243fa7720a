"""The package registries that a project's base commit names. The agent's own edits to those files count for nothing."""

import re
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import NamedTuple

from coding_jobs.git import Git
from coding_jobs.hosts import HostRule
from coding_jobs.workspace.workspace import Workspace

_URL = r"""["']?((?:\w+\+)?https?://[^\s"'/,]+)"""
_TOML_SOURCE = r"\b(?:url|registry|index|git|source|index-url|extra-index-url)\s*=\s*\[?\s*" + _URL
_PYPROJECT_SOURCE = r"(?m)(?:^|[{,])\s*(?:url|index-url|extra-index-url)\s*=\s*\[?\s*" + _URL
_OTHER_TOOLS_TABLE = re.compile(r"(?m)^\[+tool\.(?!(?:uv|poetry|pdm|rye|pixi)\b).*(?:\n(?!\[).*)*")
_GRADLE_SOURCE = r"\bmaven\s*[({][^}\"']*?" + _URL
_WRAPPER_SOURCE = r"(?m)^(?:distribution|wrapper)Url\s*=\s*(https?\\?://[^\s/]+)"
_HOOK_SOURCE = r"""(?m)^[\s-]*repo:\s*["']?([^\s"']+)"""
_NPM_DIGEST = re.compile(r'"integrity":\s*"sha512-([A-Za-z0-9+/]{86}==)')
_PYTHON_PIN = re.compile(r'(?m)^(?:name = ")?([\w.-]+)(?:"\nversion = "|(?:\[.*\])?==)([\w.+!]+)')
# File -> its package manager, and where in it a download address stands. Links to sponsors and home pages do not match.
_FILES = {
    "uv.lock": ("python", _TOML_SOURCE),
    "uv.toml": ("python", _TOML_SOURCE),
    "poetry.lock": ("python", _TOML_SOURCE),
    "pdm.lock": ("python", _TOML_SOURCE),
    "pylock*.toml": ("python", _TOML_SOURCE),
    "pyproject.toml": ("python", _PYPROJECT_SOURCE),
    "setup.py": ("python", None),
    "Pipfile": ("python", _PYPROJECT_SOURCE),
    "Pipfile.lock": ("python", r'"url":\s*' + _URL),
    "requirements*.txt": ("python", r"(?m)^[^#\n]*?(?:index-url|find-links|-i|-f|@)[\s=]+" + _URL),
    "package.json": ("npm", None),
    "package-lock.json": ("npm", r'"resolved":\s*' + _URL),
    "npm-shrinkwrap.json": ("npm", r'"resolved":\s*' + _URL),
    "yarn.lock": ("npm", r"\bresolved\s+" + _URL),
    "pnpm-lock.yaml": ("npm", r"\btarball:\s*" + _URL),
    ".npmrc": ("npm", r"(?m)^[^#;\n]*registry\s*=\s*" + _URL),
    ".yarnrc.yml": ("npm", r"npmRegistryServer:\s*" + _URL),
    "Cargo.toml": ("cargo", None),
    # A `registry+` source is an id rather than an address: cargo reaches its default registry somewhere else.
    "Cargo.lock": ("cargo", r'source = "((?:sparse|git)\+https?://[^\s"/]+)'),
    ".cargo/config.toml": ("cargo", _TOML_SOURCE),
    "go.mod": ("go", None),
    "Gemfile.lock": ("ruby", r"\bremote:\s*" + _URL),
    "Gemfile": ("ruby", r"(?m)^\s*source\s*\(?" + _URL),
    "composer.json": ("composer", r'"type":\s*"composer",\s*"url":\s*' + _URL),
    "composer.lock": ("composer", r'"dist":\s*\{[^}]*?"url":\s*' + _URL),
    "pom.xml": ("maven", r"(?s)<(?:repository|pluginRepository)>(?:(?!</\w*epository>).)*?<url>\s*(https?://[^\s</]+)"),
    "maven-wrapper.properties": ("maven", _WRAPPER_SOURCE),
    "*.gradle": ("gradle", _GRADLE_SOURCE),
    "*.gradle.kts": ("gradle", _GRADLE_SOURCE),
    "gradle-wrapper.properties": ("gradle", _WRAPPER_SOURCE),
    ".pre-commit-config.yaml": ("pre-commit", _HOOK_SOURCE),
}
_WANTED = re.compile(r"(\.(lock|toml|txt|json|yaml|yml|mod|npmrc|xml|gradle|kts)|erties|etup.py|(Pip|Gem)file)$")


class Project(NamedTuple):
    ecosystems: set[str]
    registries: set[HostRule]
    npm_digests: set[str]
    python_pins: set[tuple[str, str]]  # names and versions
    hook_repositories: set[str]  # of pre-commit

    @classmethod
    def empty(cls) -> Project:
        return cls(set(), set(), set(), set(), set())


def _kind(path: str) -> tuple[str, str | None] | None:
    name = path[-len(".cargo/config.toml") :] if path.endswith(".cargo/config.toml") else PurePosixPath(path).name
    if name in _FILES:
        return _FILES[name]
    return next((kind for pattern, kind in _FILES.items() if "*" in pattern and fnmatch(name, pattern)), None)


def read_project(workspace: Workspace) -> Project:
    project = Project.empty()
    for root in workspace.roots:
        add_commit(project, workspace.repository(root), root.submitted)
    return project


def add_commit(project: Project, repository: Git, base: str) -> None:
    patterns: dict[str, str] = {}
    for entry in repository("ls-tree", "-r", "-z", base).split("\0"):
        if _WANTED.search(entry[-8:]) and (kind := _kind(entry.partition("\t")[2])) and entry.startswith("100"):
            project.ecosystems.add(kind[0])
            if kind[1]:
                patterns[entry.split(maxsplit=3)[2]] = kind[1]
    for blob, text in repository.read_blobs(list(patterns)):
        text = _OTHER_TOOLS_TABLE.sub("", text) if patterns[blob] == _PYPROJECT_SOURCE else text
        found = {each.replace("\\", "") for each in re.findall(patterns[blob], text)}
        if patterns[blob] == _HOOK_SOURCE:
            project.hook_repositories.update(found)
        else:
            project.registries.update(filter(None, map(HostRule.of_url, found)))
            if '"lockfileVersion"' in text[:1000]:
                project.npm_digests.update(_NPM_DIGEST.findall(text))
            elif "python" in project.ecosystems:
                pins = _PYTHON_PIN.findall(text)
                project.python_pins.update((re.sub("[_.]+", "-", name).lower(), version) for name, version in pins)
