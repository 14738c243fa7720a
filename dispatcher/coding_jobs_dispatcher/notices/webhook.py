"""Signed webhooks, as Standard Webhooks specifies them."""

import hashlib
import re
from datetime import UTC, datetime
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from pydantic_core import to_json
from standardwebhooks import Webhook

from coding_jobs.errors import BadInput
from coding_jobs.models import Notice
from coding_jobs.tls import client_context
from coding_jobs_dispatcher.notices.sender import ANSWER_SECONDS, NotDelivered


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class WebhookSender:
    def __init__(self, channel: str, url: str, secret: str, chat: str | None) -> None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+([/?][!-~]*)?", url):
            raise BadInput(f"notify.{channel}.webhook is not an http(s) URL without a login; fix it in config.toml.")
        if not re.fullmatch(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?", secret):
            raise BadInput(f"notify.{channel}.secret is not base64; make one with `openssl rand -base64 32`.")
        self._url = url
        self._signer = Webhook(secret)
        self._chat = chat

    def send(self, notice: Notice) -> None:
        data = notice.model_dump(exclude={"channels", "undelivered"})
        body = to_json(
            {"type": f"notice.{notice.kind}", "timestamp": notice.created_at, "chat": self._chat, "data": data}
        )
        # A receiver drops an id that it has seen, so each chat's copy needs its own.
        message_id = f"{notice.id}_{hashlib.sha256(self._chat.encode()).hexdigest()[:8]}" if self._chat else notice.id
        sent_at = datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "coding-jobs",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": self._signer.sign(message_id, sent_at, body.decode()),
        }
        try:
            opener = build_opener(_NoRedirects, HTTPSHandler(context=client_context()))
            opener.open(Request(self._url, body, headers), timeout=ANSWER_SECONDS).close()
        except HTTPError as answer:
            with answer:
                seconds = answer.headers.get("Retry-After", "")
                raise NotDelivered(answer.code, float(seconds) if seconds.isdecimal() else 0) from None
        except OSError, HTTPException:
            raise NotDelivered(None) from None
