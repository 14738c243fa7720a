import pytest

from coding_jobs.testing import ScriptedModel
from tests.support.fleet import Fleet


@pytest.fixture(scope="session")
def shared_fleet(playground):
    """Under TLS, with the workers a (labelled gpu) and b."""
    with ScriptedModel() as model:
        fleet = Fleet(playground, model, "--tls")
        try:
            fleet.worker("a", "--label", "gpu", wait=False)
            fleet.worker("b")
            fleet.wait_for_worker("a")
            yield fleet
        finally:
            fleet.close()


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    shared_fleet.cancel_everything()
    for name in shared_fleet.workers:
        shared_fleet.hub.api.tell_worker(name, "drain", {"undo": True})


@pytest.fixture
def laptop(fleet):
    return fleet.client()


@pytest.fixture
def new_fleet(playground, model):
    """Makes fleets of a test's own."""
    made = []

    def make(*options, **more):
        made.append(Fleet(playground, model, *options, **more))
        return made[-1]

    yield make
    for fleet in made:
        fleet.close()
