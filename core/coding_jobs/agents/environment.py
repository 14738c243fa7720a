"""The variables that an agent gets. Everything else in the submitter's environment stays out."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from coding_jobs.git import absolute_entries, is_harmless_variable

CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"),
)
_BASICS = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+|XDG_(CONFIG|DATA|STATE|CACHE)_HOME"
    r"|(?i:(https?|all|no)_proxy)|UV_(NATIVE_TLS|SYSTEM_CERTS)"
    r"|RUSTUP_(HOME|TOOLCHAIN)|JAVA_HOME|GOROOT|DOTNET_ROOT|ANDROID_HOME|SDKROOT|DEVELOPER_DIR"
    r"|(PYENV|RBENV)_ROOT|NVM_DIR|VOLTA_HOME|(ASDF|MISE)_DATA_DIR|UV_PYTHON_INSTALL_DIR|PLAYWRIGHT_BROWSERS_PATH|"
    + "|".join(CERTIFICATE_VARIABLES)
)
REGISTRY_VARIABLES = re.compile(
    r"(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_)?INDEX|(?i:npm_config_registry)|YARN_(NPM_)?REGISTRY(_SERVER)?"
    r"|CARGO_REGISTRIES_\w+_INDEX|GOPROXY"
)
_HOST_ONLY = re.compile(
    r"GIT_\w+|CARGO_HOME|(PIP|UV)_CONFIG_FILE|(?i:npm_config_userconfig)|GNUPGHOME|KUBECONFIG|SSH_AUTH_SOCK"
    r"|(UV|PIP|PIPENV|POETRY|COMPOSER)_CACHE_DIR|(?i:npm_config_cache)|YARN_(CACHE|GLOBAL)_FOLDER|GOMODCACHE"
    r"|GRADLE_USER_HOME|PRE_COMMIT_HOME"
)
_URL_LOGIN = re.compile(r"(?<=://)(?:[^\s/:]*:)?([^\s/]+)@")


def without_logins(text: str) -> str:
    """`https://user:password@host` becomes `https://host`."""
    return _URL_LOGIN.sub("", text)


def url_passwords(values: Iterable[str]) -> list[str]:
    return [password for value in values for password in _URL_LOGIN.findall(value)]


def looks_secret(name: str) -> bool:
    return bool(re.search(r"(^|_)(APIKEY|KEY|TOKEN|SECRET|PASSWORD|HEADERS)(_|$)", name.upper()))


def agent_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        "HOME": str(Path.home()),
        **{name: value for name, value in environment.items() if _BASICS.fullmatch(name)},
        **{name: without_logins(value) for name, value in environment.items() if REGISTRY_VARIABLES.fullmatch(name)},
        "PATH": absolute_entries(environment.get("PATH", os.defpath)),
    }


def host_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """For git and the package managers, when we run them for the user rather than for the agent."""
    theirs = {name: value for name, value in environment.items() if _HOST_ONLY.fullmatch(name)}
    return agent_environment(environment) | {
        name: value for name, value in theirs.items() if is_harmless_variable(name)
    }
