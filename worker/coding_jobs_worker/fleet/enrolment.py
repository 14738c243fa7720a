"""From one token to all that a worker needs: where Redis is, and the key that opens the plans of jobs."""

import sys
import time
from urllib.parse import quote, urlencode, urlsplit

from coding_jobs.errors import BadInput, Forbidden, Unreachable
from coding_jobs.home import GIVEN_PLAN_KEY, GIVEN_REDIS_URL, Home
from coding_jobs.transport import Transport
from coding_jobs.trust import pinned_certificate


def _relayed(transport: Transport, private_url: str) -> str:
    address, password = urlsplit(transport.link.url or ""), quote(urlsplit(private_url).password or "")
    is_tls = address.scheme == "https"
    port = "" if address.port else ":443" if is_tls else ":80"
    url = f"redis{'s' * is_tls}://:{password}@{address.netloc}{port}/0"
    pinned = pinned_certificate(transport.home, transport.link)
    return f"{url}?{urlencode({'ssl_ca_certs': pinned, 'ssl_check_hostname': 'false'})}" if pinned else url


def enrol(home: Home) -> None:
    """A worker that has done so before can start while its dispatcher is away."""
    has_complained = False
    while True:
        transport = Transport(home)
        if not transport.link.url:
            raise BadInput(
                "This machine has no dispatcher; run `coding-jobs join URL` or `coding-jobs dispatcher` first."
            )
        try:
            given = transport.request("GET", "/fleet")
            break
        except Forbidden:
            raise Forbidden(
                "A worker needs an admin's token; make one with `token create NAME --access admin`."
            ) from None
        except Unreachable as error:
            if (home.state / GIVEN_PLAN_KEY).exists():
                return
            if not has_complained:
                print(f"Waiting: {error}", file=sys.stderr, flush=True)
            has_complained = True
            time.sleep(0.2)
    if given["machine"] != home.machine_id:
        redis_url = _relayed(transport, given["redis_url"]) if given["is_relayed"] else given["redis_url"]
        home.save(GIVEN_REDIS_URL, redis_url)
        home.save(GIVEN_PLAN_KEY, given["plan_key"])
