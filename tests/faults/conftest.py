from itertools import count

import pytest

from tests.support.gates import Gate
from tests.support.lab import open_lab

LEASE = 6


@pytest.fixture(scope="module")
def shared_lab(playground):
    """Per module, since the test's own process is inside the lab's network for as long as that stands."""
    with open_lab(playground, "ab", slots=2, settings=f"lease = {LEASE}\ncheckpoint_every = 1\n") as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    for name in shared_lab.workers:
        shared_lab.wait_for_worker(name)
    yield shared_lab
    shared_lab.configure()
    shared_lab.cancel_everything()
    for name in shared_lab.workers:
        shared_lab.hub.api.tell_worker(name, "drain", {"undo": True})


@pytest.fixture(scope="module")
def laptop(shared_lab):
    return shared_lab.client()


@pytest.fixture
def new_gate(tmp_path):
    numbers = count()
    return lambda: Gate(tmp_path / str(next(numbers)))
