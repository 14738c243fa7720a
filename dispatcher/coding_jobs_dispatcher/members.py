"""What a member's request may not name. Their jobs run on machines, and with keys, that are not theirs."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from coding_jobs.errors import Forbidden
from coding_jobs.settings import RepoSettings, Settings
from coding_jobs.spec import FollowUp, JobSpec, Source
from coding_jobs_dispatcher.access import Caller


def check_options(options: FollowUp) -> None:
    # A variable reaches the agent's CLI and the sandbox's launcher, where one could redirect the operator's key.
    if options.env:
        raise Forbidden("A member's job takes no variables; leave out --env.")
    if options.permission_level == "full" or options.sandbox == "auto":
        raise Forbidden("A member's job is always confined by strict; leave out --sandbox and the level full.")


def check_new_job(spec: JobSpec) -> None:
    if spec.workspace == "current":
        raise Forbidden("A member's job cannot work in a checkout on a worker; leave out --workspace current.")
    if spec.session_id:
        raise Forbidden(f"You have no job with the session {spec.session_id}; leave out --session-id.")


def check_source(caller: Caller, source: Source, names_of: Callable[[str], list[str] | None]) -> None:
    """`names_of` gives the names that a repository was first sent under, which a request cannot change."""
    if not source.id:
        raise Forbidden("A member cannot name a path on a worker; start the job with the CLI, or give a granted URL.")
    stored = [names_of(each) or [] for each in (source.id, *(module.id for module in source.submodules))]
    if not all(map(caller.is_granted, [source.names, *stored])):
        raise Forbidden(f"This token is not for {source.url or source.repo}, but for {', '.join(caller.repos)}.")


def check_url(caller: Caller, url: str) -> None:
    """The dispatcher fetches with its own logins, so a member needs a pattern that spells out such an address."""
    is_plain = not url.startswith("file:") and not any(trick in url for trick in ("..", "%", "\\", "?", "#"))
    patterns = [pattern for pattern in caller.repos if ":" in pattern.partition("*")[0]]
    forms = (url, url.removesuffix(".git"))
    if not (is_plain and any(fnmatchcase(form, pattern) for form in forms for pattern in patterns)):
        raise Forbidden("This token has no grant for that URL; ask an admin, or start the job with the CLI.")


def own_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Of a member's variables, those that choose no more than a repository's file could."""
    names = (f"CODING_JOBS_{name.upper()}" for name in RepoSettings.model_fields)
    return {name: environment[name] for name in names if name in environment}


def with_own_channels(settings: Settings, user: str) -> Settings:
    channels = {name: channel for name, channel in settings.notify.items() if {user, "*"} & set(channel.users)}
    defaults = [each for each in settings.default_notify if each.partition(":")[0] in channels]
    return settings.model_copy(update={"notify": channels, "default_notify": defaults})
