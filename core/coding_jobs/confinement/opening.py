"""Adding what a job was denied to its repository's table in config.toml."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from coding_jobs.confinement.layout import SYSTEM_FOLDERS
from coding_jobs.confinement.secrets import credential_paths, looks_like_key_file, our_secrets
from coding_jobs.home import Home
from coding_jobs.hosts import HostRule, as_address
from coding_jobs.models import Blocked
from coding_jobs.settings import Settings, names_repository, parse_settings
from coding_jobs.text import read_user_file
from coding_jobs.workspace.lease import one_at_a_time


def is_open(blocked: Blocked, repo: str, settings: Settings) -> bool:
    tables = [settings, *settings.tables_of(repo, str(Path.home()))]
    return any(_short(blocked.entry) in map(_short, getattr(table, blocked.setting)) for table in tables)


def reason_for_care(blocked: Blocked, home: Home, environment: Mapping[str, str]) -> str | None:
    if blocked.setting == "allowed_hosts":
        address = as_address(HostRule.parse(blocked.entry).host)
        return "clouds hand out credentials there" if address and address.is_link_local else None
    path, user_home = Path(blocked.entry).resolve(), Path.home().resolve()
    secrets = [each.resolve() for each in (*credential_paths(environment), *our_secrets(home), home.data)]
    if user_home.is_relative_to(path):
        return "that is all of your home folder"
    if looks_like_key_file(path.name) or any(
        path.is_relative_to(each) or each.is_relative_to(path) for each in secrets
    ):
        return "credentials are kept there"
    if path.is_relative_to(user_home) and path.relative_to(user_home).parts[0].startswith("."):
        return "your own settings are kept there"
    programs = map(Path, (*SYSTEM_FOLDERS, *environment.get("PATH", "").split(os.pathsep)))
    has_programs = any(path.is_relative_to(each) or each.is_relative_to(path) for each in programs)
    is_in_checkout = any((folder / ".git").exists() for folder in (path, *path.parents))
    return "you run what is there" if blocked.setting == "writable" and (has_programs or is_in_checkout) else None


def add_to_config(config_file: Path, repo: str, entries: list[Blocked]) -> str:
    """Comments and order stay. Returns the table's heading."""
    real = config_file.resolve()  # it may be a link into the user's dotfiles
    real.parent.mkdir(parents=True, exist_ok=True)
    with one_at_a_time(Home.locate(), "config", real):
        document = tomlkit.parse(read_user_file(real) or "")
        repos = document.setdefault("repos", tomlkit.table(is_super_table=True))
        name = next((each for each in repos if names_repository(each, repo, str(Path.home()))), _short(repo))
        for blocked in entries:
            listed = document["repos"].setdefault(name, {}).setdefault(blocked.setting, [])
            if _short(blocked.entry) not in listed:
                listed.append(_short(blocked.entry))
        parse_settings(text := tomlkit.dumps(document), config_file)
        draft = real.with_name(f"{real.name}.new")
        draft.touch(0o600)
        if real.exists():
            shutil.copymode(real, draft)
        draft.write_text(text)
        draft.replace(real)
    return f"[repos.{tomlkit.string(name).as_string()}]"


def _short(path: str) -> str:
    inside = f"{Path.home()}/"
    return f"~/{path.removeprefix(inside)}" if path.startswith(inside) else path
