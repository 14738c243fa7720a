"""The sources of a job whose caller gave only a URL."""

from collections.abc import Mapping

from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.sending import send_sources
from coding_jobs.home import Home
from coding_jobs.sources import Sources
from coding_jobs.spec import Source
from coding_jobs.transport import Transport
from coding_jobs_dispatcher import members
from coding_jobs_dispatcher.applicant import Applicant


def sources_at_url(home: Home, applicant: Applicant, options: Mapping[str, object]) -> list[Source]:
    if applicant.is_member:
        members.check_url(applicant.caller, str(options["repo"]))
    sources = Sources(options)
    if applicant.travels:
        # Submodules name further addresses, which the member was not granted.
        send_sources(
            Remote(Transport(home), applicant.owner), sources, options, with_submodules=not applicant.is_member
        )
    return [Source(**described) for described in sources.described]
