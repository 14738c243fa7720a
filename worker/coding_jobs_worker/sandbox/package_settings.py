"""The user's package-manager settings as a job gets them: the registries, without the tokens, and caches of its own."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coding_jobs.agents.environment import REGISTRY_VARIABLES, without_logins
from coding_jobs.confinement.secrets import config_home
from coding_jobs.hosts import HostRule
from coding_jobs_worker.sandbox.cache_folder import CacheFolder
from coding_jobs_worker.sandbox.java_settings import maven_settings

_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "PIP_CACHE_DIR": "pip",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "BUNDLE_USER_CACHE": "bundler",
    "GEM_HOME": "gems",
    "COMPOSER_CACHE_DIR": "composer",
    "PIPENV_CACHE_DIR": "pipenv",
    "PRE_COMMIT_HOME": "pre-commit",
    "CCACHE_DIR": "ccache",
}
_SWITCHES = {"UV_LINK_MODE": "copy", "npm_config_update_notifier": "false"}
_PROXY_LINE = re.compile(r"(?im)^\s*(https?[-_]?)?proxy\s*[=:].*\n?")  # a job has only our proxy, which uses the user's
_VARIABLES_TABLE = re.compile(r"(?m)^\s*\[+(env|vars)\b.*(?:\n(?!\s*\[).*)*")
_INLINE_SECRET = re.compile(r"""(?i)([{,]\s*(?:token|password)\s*=\s*)(?:"[^"]*"|'[^']*')""")
_BUNDLER_LOGIN = re.compile(r"""BUNDLE_(?!MIRROR|BUILD|LOCAL|GEM__)\S*__\S*:\s""")  # its key is the host's name
_NAMES_A_FILE = re.compile(r"(PIP|UV)_CONFIG_FILE|(?i:npm_config_userconfig)")
_OF_A_COMPOSER_REPOSITORY = {"type", "url", "canonical", "only", "exclude", "packagist", "packagist.org"}
_URL = re.compile(r"""https?://[^\s"',|<]+""")


def cache_variables(cache: Path) -> dict[str, str]:
    return {name: str(cache / folder) for name, folder in _CACHES.items()} | _SWITCHES


def proxy_variables(url: str) -> dict[str, str]:
    """Loopback goes direct, or a test could not reach the server that it has just started."""
    variables = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": "localhost,127.0.0.1,::1"}
    return variables | {name.upper(): value for name, value in variables.items()}


def _without_secrets(text: str, is_mises: bool) -> str:
    """A line that only refers to a variable stays, so that --env can supply a token on purpose."""

    def is_secret(line: str) -> bool:
        key = re.split(r"[=\s]", line.strip(), maxsplit=1)[0].rpartition("/")[2]
        names_one = re.search(r"(?i)auth(token|ident)?\b|token|password|secret|api_?key", key) or _BUNDLER_LOGIN.match(
            line
        )
        return bool(names_one) and "${" not in line

    lines = _INLINE_SECRET.sub(
        r'\1""', _PROXY_LINE.sub("", _VARIABLES_TABLE.sub("", text) if is_mises else text)
    ).splitlines(keepends=True)
    return without_logins("".join(line for line in lines if not is_secret(line)))


def _repositories_only(composers: str) -> str:
    with suppress(ValueError, AttributeError):
        settings = json.loads(composers)
        plain_http = {name: value for name, value in settings.get("config", {}).items() if name == "secure-http"}
        listed = settings.get("repositories", [])
        places = {
            name: each and {key: each[key] for key in each.keys() & _OF_A_COMPOSER_REPOSITORY}
            for name, each in (listed.items() if isinstance(listed, dict) else enumerate(listed))
        }
        return without_logins(json.dumps({"repositories": places, "config": plain_http}))
    return "{}"


class PackageSettings:
    def __init__(self, environment: Mapping[str, str]) -> None:
        home, config = Path(environment["HOME"]), config_home(environment)
        cargo_home = Path(environment.get("CARGO_HOME") or home / ".cargo")
        self._cargo = cargo_home / ("config" if (cargo_home / "config").exists() else "config.toml")  # as cargo chooses
        self.variables = {name: value for name, value in environment.items() if _NAMES_A_FILE.fullmatch(name)}
        paths = [
            home / ".npmrc",
            home / ".yarnrc",
            home / ".yarnrc.yml",
            home / ".bunfig.toml",
            home / ".pip/pip.conf",
            home / ".bundle/config",
            home / ".condarc",
            home / ".gemrc",
        ]
        paths += [
            config / "pip/pip.conf",
            config / "uv/uv.toml",
            config / "go/env",
            config / "pnpm/rc",
            config / "mise/config.toml",
            config / "pypoetry/config.toml",
            config / "composer/config.json",
            self._cargo,
        ]
        paths += [Path("/etc/pip.conf"), Path("/etc/xdg/pip/pip.conf"), Path("/etc/uv/uv.toml")]
        paths += [Path(prefix, "etc/npmrc") for prefix in ("/", "/usr", "/usr/local")]
        paths += [home / ".cargo/config.toml", *filter(Path.is_file, map(Path, self.variables.values()))]
        self.files: dict[Path, str] = {}
        self.replaced: dict[Path, str] = {}  # those that a job cannot see, or must not see as they are
        for path in paths:
            with suppress(OSError):
                text = path.read_text(encoding="utf-8-sig", errors="replace")
                is_composers, is_mises = path.parent.name == "composer", path.parent.name == "mise"
                self.files[path] = _repositories_only(text) if is_composers else _without_secrets(text, is_mises)
                if self.files[path] != text or not any(map(path.resolve().is_relative_to, ("/etc", "/usr"))):
                    self.replaced[path] = self.files[path]
        self._maven = home / ".m2/settings.xml"
        with suppress(OSError):
            self.files[self._maven] = maven_settings(self._maven.read_text(encoding="utf-8-sig", errors="replace"))
        lines = [
            line
            for text in self.files.values()
            for line in text.splitlines()
            if not line.lstrip().startswith(("#", ";"))
        ]
        lines += [value for name, value in environment.items() if REGISTRY_VARIABLES.fullmatch(name)]
        self.registries = {rule for line in lines for url in _URL.findall(line) if (rule := HostRule.of_url(url))}

    def write_cargo_config(self, cache: Path) -> None:
        """cargo keeps its settings and its cache in one folder."""
        if self._cargo in self.files:
            CacheFolder(cache).write("cargo/config.toml", self.files[self._cargo].encode())

    def for_maven(self, cache: Path, proxy_port: int) -> dict[Path, str]:
        """It takes its proxy from no variable."""
        return {self._maven: maven_settings(self.files.get(self._maven, ""), cache, proxy_port)}
