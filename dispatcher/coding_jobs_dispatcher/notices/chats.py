"""Chats, mail and the desktop, through Apprise."""

import html
import logging
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from apprise import Apprise, AppriseAsset, NotifyFormat
from apprise.plugins import url_to_dict

from coding_jobs.errors import BadInput
from coding_jobs.models import Notice
from coding_jobs.notice_text import footer, headline
from coding_jobs_dispatcher.notices.sender import ANSWER_SECONDS, NotDelivered

# Only Apprise's debug messages tell what a service answered. They hold secrets, so they stay out of our log.
logging.getLogger("apprise").setLevel(logging.DEBUG)
logging.getLogger("apprise").propagate = False
_ASSET = AppriseAsset(
    app_id="coding-jobs", app_desc="coding-jobs", image_url_mask="", image_url_logo="", http_redirects=False
)
_LOADING = threading.Lock()  # Apprise imports its plugins at first use
_SUPPRESS_EMBEDS = 4


def _without_mentions(text: str) -> str:
    return re.sub(r"@(?=[\w!&])", "@\u200b", text)


def _as_text(summary: str, closing: str) -> str:
    return f"{_without_mentions(summary)}\n{closing}"


def _for_telegram(summary: str, closing: str) -> str:
    """Outside a code block Telegram makes mentions, links and bot commands even of plain text."""
    return f"<pre>{html.escape(summary)}</pre>{html.escape(closing).replace(chr(10), '<br>')}"


def _for_discord(summary: str, closing: str) -> str:
    """Discord has no plain text, so the summary goes in a code block that it cannot close."""
    return _as_text("```\n" + summary.replace("`", "\u02cb") + "\n```", closing)


def _for_linux_desktop(summary: str, closing: str) -> str:
    """Its notification servers read a body as markup."""
    return html.escape(_as_text(summary, closing), quote=False)


class _Service(NamedTuple):
    chat_pattern: str | None = None  # each matches one chat, and nothing that Apprise would split
    chat_example: str = ""
    chat_option: str = "targets"
    options: dict[str, Any] = {}
    body_format: NotifyFormat = NotifyFormat.TEXT
    body: Callable[[str, str], str] = _as_text


_TELEGRAM = _Service(
    r"(-?\d{1,32}|@?[A-Za-z]\w+)(:\d+)?", "-1001234", "targets", {"preview": False}, NotifyFormat.HTML, _for_telegram
)
_NTFY = _Service(r"[\w-]{1,64}", "a-topic")
_MAIL = _Service(r"\w[\w.+-]*@\w[\w.-]*", "ann@example.org")
_SERVICES = {
    "tgram": _TELEGRAM,
    "telegram": _TELEGRAM,
    "slack": _Service(r"[#@+]?[\w-]{1,80}", "#builds", options={"use_blocks": True}),  # blocks can be plain text
    "discord": _Service(r"\d{1,32}", "a thread's id", "thread", {"flags": _SUPPRESS_EMBEDS}, body=_for_discord),
    "ntfy": _NTFY,
    "ntfys": _NTFY,
    "mailto": _MAIL,
    "mailtos": _MAIL,
    **dict.fromkeys(("dbus", "kde", "qt", "glib", "gio", "gnome"), _Service(body=_for_linux_desktop)),
}


def _choose_chat(channel: str, service: _Service, options: dict[str, Any], chat: str) -> None:
    """In the URL's parsed form, where a chat cannot turn into a host or an option."""
    if not service.chat_pattern:
        raise BadInput(f"The service of the channel {channel} has no chats to choose from; use --notify {channel}.")
    if not re.fullmatch(service.chat_pattern, chat, re.ASCII):
        raise BadInput(f"That is not a chat of the channel {channel}; give one such as {service.chat_example}.")
    # Apprise takes a server without a topic for a topic on the public server, which would then get the notice.
    if service is _NTFY and not options["host"] and (options["port"] or "." in "".join(options["targets"])):
        raise BadInput(f"notify.{channel}.url names an ntfy server but no topic; add one to it in config.toml.")
    options[service.chat_option] = chat


def _number_after(label: str, log: str) -> int | None:
    found = re.search(label + r"(\d{1,9})", log)
    return int(found[1]) if found else None


class ChatSender:
    def __init__(self, channel: str, url: str, chat: str | None) -> None:
        unusable = BadInput(f"Apprise cannot use notify.{channel}.url on this machine; fix it in config.toml.")
        with _LOADING:
            if not (options := url_to_dict(url)):  # type: ignore[no-untyped-call]
                raise unusable
            self._service = _SERVICES.get(options["schema"], _Service())
            if chat:
                _choose_chat(channel, self._service, options, chat)
            options |= {**self._service.options, "format": self._service.body_format}
            if not (plugin := Apprise.instantiate({"rto": ANSWER_SECONDS, **options}, _ASSET)):
                raise unusable
        self._apprise = Apprise(plugin, _ASSET)

    def send(self, notice: Notice) -> None:
        fields, logged = notice.model_dump(), []
        with self._apprise.notify(
            self._service.body(notice.summary, footer(fields)),
            headline(fields),
            body_format=self._service.body_format,
            log_callback=lambda entry, _: logged.append(entry.message),
            log_level=logging.DEBUG,
        ) as result:
            if not result:
                log = "\n".join(line for line in logged if line.startswith(("Failed", "Response")))
                raise NotDelivered(_number_after("error=", log), _number_after(r'"retry_after": ?', log) or 0)
