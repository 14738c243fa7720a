"""What the way to the commands' sandbox costs an agent."""

import json
import shutil
import time

from coding_jobs.testing import Run
from tests.bench.jobs import submit
from tests.bench.timing import Row, in_turns, scaled
from tests.support.programs import PATH
from tests.support.sessions import users_session

OWN_SANDBOX = {"sandbox": {"enabled": True, "failIfUnavailable": True, "enableWeakerNestedSandbox": True}}


def agent_commands(machine):
    count, model = scaled(200), machine.model

    def seconds_of(run):
        """From the model's first request to its last."""
        model.script(*(Run(f"echo {number}") for number in range(count)))
        model.requests.clear()
        run()
        assert len(model.requests) == count + 1 and "is_error': True" not in str(model.requests[-1].body)
        return model.requests[-1].at - model.requests[0].at

    def by_itself(*options):
        allowed = ["--permission-mode=acceptEdits", "--allowedTools=Bash", *options]
        return lambda: seconds_of(lambda: users_session(machine, "claude-code", "Go", options=allowed))

    def in_a_job():
        job_id = submit(machine, "Go", "claude-code")[1]
        while len(model.requests) <= count:  # a follower would share this process with the model
            time.sleep(0.2)
        machine.wait(job_id)

    samplers = {
        "ours": lambda: seconds_of(in_a_job),
        "own sandbox": shutil.which("socat", path=PATH) and by_itself(f"--settings={json.dumps(OWN_SANDBOX)}"),
        "no sandbox": by_itself(),
    }
    times, measure = in_turns(samplers, rounds=5, warm_up=0), f"{count} trivial commands by Claude Code under `auto`"
    yield Row(measure, times["ours"], "its own sandbox", times["own sandbox"], "1/2", "s")
    yield Row("the same", times["ours"], "no sandbox", times["no sandbox"], "13/10", "s")
