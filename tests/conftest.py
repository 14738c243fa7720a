import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from coding_jobs.testing import ScriptedModel
from tests.support.machine import AGENTS, Machine
from tests.support.programs import need

# A shell starts a background command with SIGINT ignored, and every program that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
Machine.forks_cli = True


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"would be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def playground():
    """Not in /tmp, which a confined job sees replaced, so that the guards are tested on visible files."""
    folder = Path(tempfile.mkdtemp(prefix="cj-", dir="/var/tmp")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="session")
def shared_home(playground):
    yield playground / "shared"
    with ScriptedModel() as server:
        Machine(playground, server, playground / "shared").shut_down()


@pytest.fixture
def machine(playground, model, shared_home):
    """A new user and repository, on a stack that other tests use too."""
    machine = Machine(playground, model, shared_home)
    yield machine
    machine.cancel_everything()


@pytest.fixture
def own_machine(playground, model):
    """The same with a stack of its own, not yet started, for tests that stop or kill it."""
    machine = Machine(playground, model)
    yield machine
    machine.shut_down()


@pytest.fixture(params=AGENTS)
def agent(request):
    need(*AGENTS[request.param])
    return request.param
