from contextlib import ExitStack

import pytest

from tests.support.machine import AGENTS
from tests.support.programs import need
from tests.support.sites import Site


@pytest.fixture(autouse=True)
def _programs():
    need("bwrap", "curl")


@pytest.fixture(params=[*AGENTS, "confined"])
def any_agent(request):
    """The CLIs, and a command agent, which has no sandbox of its own inside ours."""
    need(*AGENTS.get(request.param, ()))
    return request.param


@pytest.fixture(params=["auto", "strict"])
def profile(request):
    return request.param


@pytest.fixture
def new_site():
    with ExitStack() as sites:
        yield lambda tls=None: sites.enter_context(Site(tls))


@pytest.fixture
def upstream(machine, new_site):
    """The user's own proxy, behind which lies every host that has a name."""
    site = new_site()
    machine.env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://me:proxy-password@{site.address}")
    return site
