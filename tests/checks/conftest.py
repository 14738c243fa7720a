from contextlib import ExitStack

import pytest

from tests.support.programs import need
from tests.support.sites import Site


@pytest.fixture(params=["confined", "sh"])
def either_agent(request):
    """With a sandbox, and with none."""
    need("bwrap")
    return request.param


@pytest.fixture
def registry():
    need("bwrap")
    with ExitStack() as sites:
        yield sites.enter_context(Site(None))
