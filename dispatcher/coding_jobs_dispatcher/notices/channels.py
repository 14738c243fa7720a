"""From CHANNEL[:CHAT] and config.toml to something that can send."""

from collections.abc import Callable, Mapping
from functools import cache

from coding_jobs.errors import BadInput
from coding_jobs.models import Job
from coding_jobs.settings import ChannelSettings, Settings, expand, references_in
from coding_jobs.validation import did_you_mean
from coding_jobs_dispatcher.notices.sender import Sender
lazy from coding_jobs_dispatcher.notices.chats import ChatSender
lazy from coding_jobs_dispatcher.notices.webhook import WebhookSender

Secrets = Callable[[str], str | None]  # the operator's, by name


def channel_of(destination: str, settings: Settings) -> ChannelSettings:
    if "://" in destination:
        raise BadInput("--notify takes a channel's name, never a URL; put the URL under [notify.NAME] in config.toml.")
    name = destination.partition(":")[0]
    if name not in settings.notify:
        raise BadInput(
            f"There is no channel {name!r}{did_you_mean(name, settings.notify)}; add it under [notify] in config.toml."
        )
    return settings.notify[name]


def open_sender(destination: str, channel: ChannelSettings, environment: Mapping[str, str], secrets: Secrets) -> Sender:
    """The senders are imported lazily, since their libraries take 20 MB that most installations never use."""
    name, colon, chat = destination.partition(":")
    if colon and not chat:
        raise BadInput(f"--notify {destination} names no chat; add one, or leave out the colon.")
    values = {
        key: expand(value, environment, f"notify.{name}.{key}", secrets) for key, value in channel.texts().items()
    }
    if channel.url:
        return ChatSender(name, values["url"], chat or None)
    return WebhookSender(name, values["webhook"], values["secret"], chat or None)


class Destinations:
    """Settles where the jobs of one request report to."""

    def __init__(self, settings: Settings, environment: Mapping[str, str], secrets: Secrets) -> None:
        self._secrets = secrets
        self._settings = settings
        self._environment = environment
        self._check = cache(self._variables_for)

    def settle(self, job: Job, named: list[str] | None, inherited: Mapping[str, str]) -> dict[str, str]:
        """Sets the job's channels, and returns the variables that they need.

        One that the caller did not name costs only a warning if it is unusable, or it would stop all work.
        """
        wanted = (job.notify or self._settings.default_notify) if named is None else named
        job.notify = []
        variables: dict[str, str] = {}
        for destination in dict.fromkeys(wanted):
            try:
                variables |= self._check(destination, tuple(inherited.items()))
                job.notify.append(destination)
            except BadInput as error:
                if named:
                    raise
                job.warnings.append(f"{destination} will get no notices: {error}")
        return variables

    def _variables_for(self, destination: str, inherited: tuple[tuple[str, str], ...]) -> dict[str, str]:
        channel, environment = channel_of(destination, self._settings), {**dict(inherited), **self._environment}
        open_sender(destination, channel, environment, self._secrets)
        return {name: environment[name] for text in channel.texts().values() for name in references_in(text)}
