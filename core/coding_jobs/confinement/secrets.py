"""Where secrets usually lie."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from coding_jobs.home import Home

_IN_HOME = (
    # Keys and password stores.
    ".ssh .gnupg .password-store .pki .local/share/keyrings .1password Library/Keychains"
    # Clouds and clusters.
    " .aws .azure .oci .kube .docker .terraform.d .terraformrc .vault-token .pulumi .fly .boto .s3cfg .pgpass .my.cnf"
    # Forges and registries.
    " .netrc .git-credentials .git-credential-cache .pypirc .gem/credentials .local/share/gem/credentials"
    " .cargo/credentials .cargo/credentials.toml .m2/settings.xml .m2/settings-security.xml .gradle/gradle.properties"
    " .composer/auth.json .nuget/NuGet .local/share/uv/credentials .cache/huggingface/token .huggingface"
    # Agents.
    " .claude .claude.json .codex .gemini .local/share/opencode"
    # Histories and browsers.
    " .bash_history .zsh_history .python_history .psql_history .mozilla .thunderbird"
)
_IN_CONFIG = (
    "gcloud gh glab-cli hub git/credentials op doctl hcloud rclone sops containers/auth.json pypoetry/auth.toml"
    " composer/auth.json github-copilot anthropic opencode google-chrome chromium BraveSoftware microsoft-edge"
)
_NAMED_BY_VARIABLES = ("GNUPGHOME", "KUBECONFIG", "CLAUDE_CONFIG_DIR", "CODEX_HOME")
_SYSTEM = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_KEY_FILE = re.compile(
    r"(\.env(\..+)?|.+\.env|\.(envrc|dev\.vars|netrc|npmrc|pypirc|pgpass|git-credentials)|id_(rsa|dsa|ecdsa|ed25519)\w*"
    r"|.+\.(pem|key|p8|p12|pfx|jks|keystore|ppk|tfvars|tfstate)|\.?(credentials|secrets?)(\.(json|ya?ml|toml))?"
    r"|(service[-_]?account|client[-_]secret).*\.json)",
    re.IGNORECASE,
)
_SAMPLE = re.compile(r"(^|[._-])(example|sample|template|dist)([._-]|$)", re.IGNORECASE)


def looks_like_key_file(name: str) -> bool:
    return bool(_KEY_FILE.fullmatch(name)) and not _SAMPLE.search(name)


def config_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("XDG_CONFIG_HOME") or Path(environment["HOME"], ".config"))


def credential_paths(environment: Mapping[str, str]) -> list[Path]:
    """Those that exist. Plain strings until then, since making a hundred paths would delay every job's start."""
    home = environment["HOME"]
    folders = {home: _IN_HOME, f"{home}/.config": _IN_CONFIG, str(config_home(environment)): _IN_CONFIG}
    if data_home := environment.get("XDG_DATA_HOME"):
        folders[data_home] = f"{folders.get(data_home, '')} keyrings gem/credentials uv/credentials opencode"
    usual = (f"{folder}/{name}" for folder, names in folders.items() for name in names.split())
    paths = [Path(path) for path in usual if os.path.lexists(path)]
    paths += [Path(environment[name]) for name in _NAMED_BY_VARIABLES if environment.get(name)]
    if cargo_home := environment.get("CARGO_HOME"):
        paths += [Path(cargo_home, "credentials"), Path(cargo_home, "credentials.toml")]
    return paths + [Path(name) for name in _SYSTEM]


def our_secrets(home: Home) -> list[Path]:
    """Also those of the installation in the platform's folders, if this is another."""
    homes = (home, Home.of_platform())
    return [
        home.sockets,
        *(
            path
            for each in homes
            for path in (each.state, each.config_file, each.scratch, each.sessions, each.kept, each.private_git)
        ),
    ]
