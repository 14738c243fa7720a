"""Every route in the OpenAPI document, with every kind of token and with none."""

import hashlib
import itertools
from typing import NamedTuple

_LFS = b"a large file"
_NOBODY, _FORBIDDEN, _MISSING = 401, 403, 404


class Expected(NamedTuple):
    rule: str  # "admins"; "owner" for a route that names someone's thing; "anyone" for one that shows one's own
    status: int = 200  # for whoever may
    body: object = None
    query: str = ""
    only_reads: bool = False  # although it is not a GET
    names: dict = {}  # what it is called with in place of the usual things


def expectations(things):
    job, source = things["job_id"], things["source_id"]
    offering = {"id": source, "names": ["repo"], "commit": things["base"], "owner": things["owner"]}
    ended, repository = {"job_id": things["ended"]}, "/repositories/{owner}/{source_id}"
    schedule = {"name": things["schedule"]}
    diff, no_diff = "/jobs/{job_id}/diff/{snapshot}", {"snapshot": "0" * 16, "index": 0}
    return {
        "GET /me": Expected("anyone"),
        "GET /status": Expected("anyone"),
        "GET /workers": Expected("anyone"),
        "GET /jobs": Expected("anyone"),
        "POST /jobs": Expected("anyone", 422, {"prompt": " "}),
        "POST /batches": Expected("anyone", 422, {"jobs": [{"prompt": " "}]}),
        "POST /jobs/lookup": Expected("owner", body=[job], only_reads=True),
        "POST /jobs/unfinished": Expected("anyone", body=[job], only_reads=True),
        "GET /jobs/{job_id}": Expected("owner"),
        "GET /jobs/{job_id}/events": Expected("owner", query="follow=false"),
        "POST /jobs/{job_id}/steer": Expected("owner", 409, {"text": "A command takes no steer"}),
        "POST /jobs/{job_id}/move": Expected("owner", 409, {"to": "w"}, names=ended),
        "POST /jobs/{job_id}/checkpoint": Expected("owner", 409),
        "POST /jobs/{job_id}/cancel": Expected("owner"),
        "POST /jobs/{job_id}/resume": Expected("owner", 201, {"on": "nowhere"}, names=ended),
        "GET /requests": Expected("anyone"),
        "POST /requests/{request_id}/{response}": Expected("owner", 409, names={"request_id": job, "response": "deny"}),
        "GET /worktrees": Expected("anyone"),
        "GET /worktrees/{worktree_id}": Expected("owner"),
        "PATCH /worktrees/{worktree_id}": Expected("owner", body=ended),
        "DELETE /worktrees/{worktree_id}": Expected("owner"),
        "GET /notices": Expected("anyone"),
        "GET /notices/feed": Expected("anyone", query="origin=chat"),
        "POST /notices/read": Expected("anyone", body=[]),
        "GET /schedules": Expected("anyone"),
        "POST /schedules": Expected("anyone", 422, {"name": "new", "every": "1d", "job": {"prompt": " "}}),
        "POST /schedules/{name}/pause": Expected("owner", names=schedule),
        "POST /schedules/{name}/resume": Expected("owner", names=schedule),
        "POST /schedules/{name}/run": Expected("owner", 201, {}, names=schedule),
        "DELETE /schedules/{name}": Expected("owner", names=schedule),
        "POST /repositories": Expected("owner", body=offering),
        f"GET {repository}/info/refs": Expected("owner", query="service=git-upload-pack"),
        f"POST {repository}/{{service}}": Expected("owner", body=b"0000", names={"service": "git-receive-pack"}),
        f"POST {repository}/lfs": Expected("owner", body=[]),
        f"PUT {repository}/lfs/{{object_id}}": Expected("owner", body=_LFS),
        f"GET {repository}/lfs/{{object_id}}": Expected("owner"),
        "GET /secrets": Expected("anyone"),
        "PUT /secrets/{name}": Expected("anyone", body={"value": "any"}, names={"name": "new"}),
        "DELETE /secrets/{name}": Expected("anyone", _MISSING, names={"name": "absent"}),
        "GET /logins": Expected("anyone"),
        "PUT /logins/{agent}": Expected("anyone", body={"token": "any"}, names={"agent": "new"}),
        "DELETE /logins/{agent}": Expected("anyone", _MISSING, names={"agent": "absent"}),
        "GET /cards": Expected("anyone"),
        "GET /cards/{job_id}": Expected("owner"),
        "GET /live": Expected("anyone"),
        "GET /counts": Expected("anyone"),
        "GET /history": Expected("anyone"),
        "GET /choices": Expected("anyone"),
        "GET /review": Expected("anyone"),
        "GET /review/{job_id}": Expected("owner"),
        "GET /worktree-sizes": Expected("anyone"),
        "GET /jobs/{job_id}/transcript": Expected("owner"),
        "GET /jobs/{job_id}/diff": Expected("owner"),
        f"GET {diff}/files": Expected("owner", _MISSING, names=no_diff),
        f"GET {diff}/files/{{index}}": Expected("owner", _MISSING, names=no_diff),
        f"GET {diff}/patch": Expected("owner", _MISSING, names=no_diff),
        "POST /errands": Expected("owner", 409, {"action": "remove", "ids": [job]}),
        "GET /errands/{errand_id}": Expected("anyone", _MISSING, names={"errand_id": "er_" + "0" * 16}),
        "POST /sign-in-links": Expected("anyone", 201, {}, only_reads=True),
        "POST /checkouts/locate": Expected("admins", 409, {"repo": "/nowhere"}),
        "DELETE /web-port": Expected("admins"),
        "POST /jobs/{job_id}/children": Expected("admins", 409, {"prompt": "Go", "bases": {}}),
        "POST /jobs/{job_id}/credentials": Expected("admins", 409, {"attempt_token": "", "needs": {}}),
        "POST /jobs/{job_id}/login": Expected("admins", 409, {"attempt_token": ""}),
        "POST /jobs/{job_id}/log": Expected("admins", body=b""),
        "PUT /jobs/{job_id}/sessions/{name}": Expected("admins", body=b"", query="attempt=9", names={"name": "0" * 16}),
        "GET /jobs/{job_id}/sessions/{name}": Expected("admins", _MISSING, names={"name": "0" * 16}),
        "DELETE /holds": Expected("admins"),
        "GET /fleet": Expected("admins"),
        "GET /room": Expected("admins"),
        "POST /workers/{name}/drain": Expected("admins", body={"undo": True}, names={"name": "w"}),
        "POST /workers/{name}/scale": Expected("admins", body={"slots": 2}, names={"name": "w"}),
        "DELETE /workers/{name}": Expected("admins", 409, names={"name": "w"}),
        "GET /tokens": Expected("admins"),
        "POST /tokens": Expected("admins", 201, {"user": "new"}),
        "DELETE /tokens/{named}": Expected("admins", _MISSING, names={"named": "absent"}),
        "GET /actions": Expected("admins"),
    }


def status_for(kind, route, expected):
    """The owner's viewer only looks. `elsewhere` is the owner's token for another repository."""
    if kind in ("none", "made up", "revoked"):
        return _NOBODY
    is_refused_a_write = kind == "viewer" and not route.startswith("GET") and not expected.only_reads
    if is_refused_a_write or (expected.rule == "admins" and kind != "admin"):
        return _FORBIDDEN
    if expected.rule == "owner" and kind in ("stranger", "elsewhere"):
        return _FORBIDDEN if route == "POST /repositories" else _MISSING
    return expected.status


def things_of(team, ann, number):
    """Jobs for a worker that does not exist, so that they stay as they are."""
    queued, ended = (team.start(ann, "hers", on="nowhere", submitter={"origin": "chat"}) for _ in range(2))
    job = team.call(ann.token, "POST", f"/jobs/{ended}/cancel").json
    schedule = {"name": f"hers{number}", "every": "1d", "job": team.spec(ann, "hers", on="nowhere")}
    assert team.call(ann.token, "POST", "/schedules", schedule).status == 201
    return {
        "job_id": queued,
        "ended": ended,
        "worktree_id": job["worktree_id"],
        "schedule": schedule["name"],
        "owner": ann.user,
        "source_id": job["roots"][0]["source"]["id"],
        "base": job["base"],
        "object_id": hashlib.sha256(_LFS).hexdigest(),
    }


def test_every_route_with_every_kind_of_token(team):
    ann, numbers = team.user("ann"), itertools.count()
    tokens = {
        "none": None,
        "made up": "cjt_" + "a" * 43,
        "revoked": team.token(ann.user, "admin"),
        "stranger": team.token("stranger", "member"),
        "elsewhere": team.token(ann.user, "member", ["another-repository"]),
        "viewer": team.token(ann.user, "viewer"),
        "owner": ann.token,
        "admin": team.token("boss"),
    }
    team.hub.api.revoke_tokens(tokens["revoked"])
    ann.api.put_credential("secrets", "key.of.ann", {"value": "any"})
    ann.api.put_credential("logins", "login.of.ann", {"token": "any"})
    things = things_of(team, ann, next(numbers))
    assert team.send(None, "GET", "/openapi.json").status == _NOBODY
    documented = {
        f"{method.upper()} {path}" for path, methods in team.document()["paths"].items() for method in methods
    }
    assert {route.replace("/api/v1", "") for route in documented} == set(expectations(things))

    wrong, shown = [], dict.fromkeys(tokens, "")
    for route, (kind, token) in itertools.product(expectations(things), tokens.items()):
        expected, (method, path) = expectations(things)[route], route.split()
        names = things | expected.names
        if path.startswith("/schedules/") and kind in ("admin", "stranger"):
            names["name"] = f"{ann.user}:{names['name']}"
        with team.send(token, method, f"/api/v1{path.format(**names)}?{expected.query}", expected.body) as response:
            text = "" if path in ("/notices/feed", "/live") else response.read().decode(errors="replace")
        shown[kind] += text if response.status < 300 else ""
        if response.status != status_for(kind, route, expected):
            wrong.append(f"{route} as {kind}: {response.status} {text[:200]}")
        is_used_up = method == "DELETE" or path.endswith(("/cancel", "/resume", "/run"))
        if expected.rule == "owner" and response.status < 300 and is_used_up:
            things = things_of(team, ann, next(numbers))
    assert wrong == []
    for sign in ("cj_", "wt_", "hers"):
        assert sign in shown["owner"] and sign in shown["viewer"] and sign in shown["admin"]
        assert sign not in shown["stranger"].replace("others", "") and sign not in shown["elsewhere"]
    assert ".of.ann" in shown["owner"] and ".of.ann" not in shown["stranger"] + shown["admin"]
    assert ann.user not in shown["stranger"]
