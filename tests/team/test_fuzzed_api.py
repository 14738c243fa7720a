"""schemathesis over the whole API: whatever is sent, the answer is no 500.

The dispatcher has no worker, so nothing that is made up here runs. FUZZ_EXAMPLES and FUZZ_SEED give a longer run.
"""

import os
from itertools import cycle

import hypothesis
from hypothesis import HealthCheck, Phase, strategies

from coding_jobs.checkout import is_url
from tests.team.conftest import Team
from tests.team.test_every_route import things_of

_EXAMPLES, _SEED = int(os.environ.get("FUZZ_EXAMPLES", 4)), int(os.environ.get("FUZZ_SEED", 1))
_PLACES = ("repo", "git_dir", "own_git_dir", "url", "root", "path")


def confined(value, repo, name=""):
    """No made-up text names a host, and every place on a disk is the test's own repository."""
    if isinstance(value, dict):
        return {key: confined(item, repo, key) for key, item in value.items()}
    if isinstance(value, list):
        return [confined(item, repo, name) for item in value]
    return repo if isinstance(value, str) and (name in _PLACES or is_url(value) or "://" in value) else value


def grounded(path, body, job):
    """A valid job with a few of the made-up options, since all of them together are always refused early."""

    def varied(options):
        return job | {name: options[name] for name in list(options)[-2:]} if isinstance(options, dict) else job

    if path == "/api/v1/jobs":
        return varied(body)
    if path == "/api/v1/batches" and isinstance(body.get("jobs"), list):
        return {"jobs": list(map(varied, body["jobs"])), "submitter": job["submitter"]}
    if path == "/api/v1/schedules":
        timing = {name: body[name] for name in ("cron", "every", "at") if body.get(name)} or {"every": "1d"}
        return {"name": os.urandom(4).hex(), "tz": body.get("tz"), **timing, "job": varied(body.get("job"))}
    return body


def test_no_request_gets_a_500(playground, model, request):
    import requests
    import schemathesis

    team, session = Team(playground, model), requests.Session()
    session.trust_env = False
    request.addfinalizer(team.close)
    ann = team.user("ann")
    things, valid, failures, statuses = things_of(team, ann, 0), team.spec(ann, "true"), [], set()
    things |= {"name": things["schedule"], "request_id": things["job_id"]}
    turns = cycle([(ann.token, True), (team.hub.home.secret("api-token"), True), (ann.token, False)])

    def send(case):
        token, is_grounded = next(turns)
        case.body = confined(case.body, str(ann.repo))
        if is_grounded:  # with real things in it, a request gets past the first look-up
            case.path_parameters = {name: things.get(name, each) for name, each in (case.path_parameters or {}).items()}
            if isinstance(case.body, dict):
                case.body = grounded(case.path, case.body, valid)
        if case.path.endswith("/events"):
            case.query = {**(case.query or {}), "follow": False}
        sent = case.as_transport_kwargs(team.url, {"Authorization": f"Bearer {token}"})
        with session.request(**sent, stream=True, timeout=60, allow_redirects=False) as response:
            statuses.add(response.status_code)
            if response.status_code >= 500:
                failures.append(f"{case.method} {case.formatted_path} {case.query} {case.body!r:.500}")

    for found in schemathesis.openapi.from_dict(team.document()).get_all_operations():
        operation = found.ok()
        cases = strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
        options = {"deadline": None, "database": None, "phases": [Phase.generate], "suppress_health_check": HealthCheck}
        hypothesis.seed(_SEED)(hypothesis.settings(max_examples=_EXAMPLES, **options)(hypothesis.given(cases)(send)))()
    assert failures == [], team.dispatcher.log.read_text()[-8000:]
    assert {200, 403, 404, 422} <= statuses
