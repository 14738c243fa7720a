"""What a member can name, see and reach."""

import subprocess
from contextlib import suppress
from http.client import HTTPConnection, IncompleteRead

from coding_jobs.trust import token_id
from tests.support.receiver import Receiver
from tests.support.waiting import until
from tests.team.test_secrets import SIGNING_KEY, files_with


def test_a_token_is_stored_hashed_its_actions_are_recorded_and_revoking_it_ends_its_streams(team):
    ann = team.user("ann")
    ann.token = team.hub.cli("token", "create", ann.user, "--access", "member", "--repo", "rep*").stdout.strip()
    job_id = team.start(ann, "true", on="nowhere")
    assert team.call(ann.token, "DELETE", "/holds").status == 403
    assert files_with(ann.token, team.hub.home.data) == [] != files_with(token_id(ann.token), team.hub.home.data)
    paths = [f"/api/v1/jobs/{job_id}/events", "/api/v1/notices/feed?origin=chat"]
    streams = [team.send(ann.token, "GET", path) for path in paths]
    upload = HTTPConnection(team.url.partition("://")[2], timeout=60)
    upload.request("POST", "/api/v1/jobs", b"{", {"Authorization": f"Bearer {ann.token}", "Content-Length": "2"})
    following = ann.spawn("logs", job_id, "--follow", env={"CODING_JOBS_TOKEN": ann.token})
    assert "queued" in following.stdout.readline()

    team.hub.cli("token", "revoke", ann.token)
    for stream in streams:
        with stream, suppress(IncompleteRead):
            stream.read()  # which would time out if it were still open
    assert upload.getresponse().status == 401
    upload.close()
    assert "revoked" in following.communicate(timeout=60)[1] and following.returncode == 1
    assert ann.show(job_id)["status"] == "queued"  # her other token, and her job, are as they were
    hers = [
        (each["action"], each["subject"], each["status"])
        for each in team.hub.json("actions")
        if each["user"] == ann.user
    ]
    assert hers == [
        ("POST /api/v1/jobs", None, 401),
        ("DELETE /api/v1/holds", None, 403),
        ("POST /api/v1/jobs", job_id, 201),
    ]
    assert "Traceback" not in team.dispatcher.log.read_text()


def test_what_a_member_cannot_name(team):
    ann, bob = team.user("ann"), team.user("bob")
    channel = 'notify.{0}.webhook = "{1}"\nnotify.{0}.secret = "' + SIGNING_KEY + '"\nnotify.{0}.users = ["{2}"]\n'
    team.hub.configure("allow_full = true\n" + channel.format("bobs", team.model.url, bob.user))
    his = bob.show(team.start(bob, "true", on="nowhere", notify=["bobs"]))
    bob.api.cancel(his["id"])
    team.hub.store.redis.set(f"cj:session:{bob.user}:his-session", his["id"])
    on_the_worker = {"repo": str(team.box.repo), "base": team.box.git("rev-parse", "HEAD")}
    (hers,) = team.spec(ann, "")["submitter"]["sources"]
    cases = {
        "path on a worker": {**on_the_worker, "submitter": {"sources": []}},
        "name a path": {"submitter": {"sources": [{**hers, **on_the_worker, "id": None}]}},
        "no grant for that URL": {"repo": f"file://{team.box.repo}", "submitter": {"sources": []}},
        "has not been sent": {"submitter": {"sources": bob.sources}},
        "--workspace current": {"workspace": "current"},
        "takes no variables": {"env": ["HOME"]},
        "always confined": {"sandbox": "auto"},
        "the level full": {"permission_level": "full", "submitter": {"attended": True}},
        "no job with the session": {"session_id": "his-session"},
        "There is no job": {"after": [his["id"]]},
        "There is no worktree": {"worktree": his["worktree_id"]},
        "no channel 'bobs'": {"notify": ["bobs"]},
        "never a URL": {"notify": [team.model.url]},
        "act for another": {"submitter": {"owner": bob.user}},
        "not an agent's name": {"agent": f"parent:{his['id']}"},
        "not a known setting": {"command": ["sh"]},
    }
    for refusal, options in cases.items():
        job = team.spec(ann, "true", **options)
        batch = {"jobs": [job], "submitter": job["submitter"]}
        for path, body in {
            "/jobs": job,
            "/batches": batch,
            "/schedules": {"name": "s", "every": "1d", "job": job},
        }.items():
            answer = team.call(ann.token, "POST", path, body)
            assert 400 <= answer.status < 500 and refusal in answer.text, (refusal, path, answer)
    assert list(ann.api.jobs()) == ann.api.schedules() == []

    ended = ann.api.cancel(team.start(ann, "true", on="nowhere"))["id"]
    for options in ({"env": ["HOME"]}, {"sandbox": "auto"}, {"notify": ["bobs"]}):
        assert team.call(ann.token, "POST", f"/jobs/{ended}/resume", options).status in (403, 422)

    # A token for another repository cannot reach this one by calling it something else.
    narrow = team.token(ann.user, "member", ["other"])
    module = {"id": hers["id"], "path": "inner", "git_dir": hers["git_dir"]}
    other = {**hers, "id": "0" * 16, "names": ["other"]}
    for source in (hers, {**hers, "names": ["other"]}, {**other, "submodules": [module]}):
        assert team.call(narrow, "POST", "/jobs", team.spec(ann, "true", submitter={"sources": [source]})).status == 403


def test_a_members_job_and_streams_see_nothing_of_others_or_of_the_worker(team):
    ann, bob, box = team.user("ann"), team.user("bob"), team.box
    bob.commit({"code": "PRIVATE code\n"})
    bob.api.put_credential("secrets", "tool", {"value": "PRIVATE key"})
    lines = 'agents.tool.command = ["sh"]\nagents.tool.mode = "byo_key"\n# PRIVATE settings\n'
    team.configure_worker(lines, "tool", "byo_key")
    (box.user_home / "notes").write_text("PRIVATE home\n")
    feed = team.send(ann.token, "GET", "/api/v1/notices/feed?origin=chat")
    his = team.start(
        bob,
        "echo PRIVATE > $GOPATH; echo PRIVATE > /tmp/t; echo up; sleep 600",
        agent="tool",
        submitter={"origin": "chat"},
    )
    bob.wait_for_line(his, "up")
    (session := box.home.sessions / bob.show(his)["worktree_id"]).mkdir()
    (session / "transcript").write_text("PRIVATE session\n")

    search = f"grep -rsl -D skip -e 'PRIVAT[E]' -e '{box.token[:-1]}[{box.token[-1]}]'"
    unconfined = subprocess.run(["sh", "-c", f"{search} {box.folder}"], capture_output=True, text=True).stdout
    for name in ("link.json", "/code", "/transcript", "/config.toml", "/notes", "/caches/", "/scratch/"):
        assert name in unconfined
    look = f"{search} {team.playground} /tmp /proc/[0-9]*/environ; find {team.playground} -path '*{bob.user}*'"
    # `sh` is unconfined for everyone else. The source claims to be the worker's own checkout.
    claimed = {
        **team.spec(ann, "")["submitter"]["sources"][0],
        "repo": str(box.user_home),
        "git_dir": str(box.repo / ".git"),
    }
    submitter = {"sources": [claimed], "machine": box.home.machine_id, "origin": "chat"}
    hers = ann.wait(
        team.start(ann, f"{look}; echo looked", agent="sh", verify=f'test -z "$({look})"', submitter=submitter)
    )
    assert (hers["sandbox"], hers["result"].strip(), hers["verify"]["passed"]) == ("strict", "looked", True)
    assert box.git("branch", "--list", "cj/*") == ""

    with feed:
        assert hers["id"] in next(line for line in feed if line.startswith(b"data:")).decode()
    address = f"{team.url}/api/v1/repositories/{bob.user}/{bob.sources[0]['id']}"
    for token, may_read, may_write in (
        (ann.token, False, False),
        (team.token(bob.user, "viewer"), True, False),
        (bob.token, True, True),
    ):
        for command, may in ((["fetch", address, "main"], may_read), (["push", address, "main:theirs"], may_write)):
            argv = ["git", "-c", f"http.extraHeader=Authorization: Bearer {token}", *command]
            assert (subprocess.run(argv, cwd=ann.repo, env=ann.env, capture_output=True).returncode == 0) == may


def test_a_member_reports_to_a_channel_that_is_open_to_them(team):
    ann = team.user("ann")
    team.hub.api.put_credential("secrets", "hook", {"value": SIGNING_KEY})
    with Receiver() as receiver:
        channel = 'notify.{0}.webhook = "' + receiver.url + '/{0}"\nnotify.{0}.secret = "${{secret:hook}}"\n'
        lines = channel.format("all") + channel.format("admins") + 'notify.all.users = ["*"]\n'
        team.hub.configure(lines + 'default_notify = ["all", "admins"]\n')
        job = ann.wait(team.start(ann, "true"))
        until(lambda: receiver.at("/all"))
    assert job["notify"] == ["all"]


def test_a_worker_fetches_no_submodule_that_a_member_did_not_send(team):
    ann, private = team.user("ann"), team.box.make_repo("private")
    ann.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", private, "lib")
    ann.commit({})
    spec = team.spec(ann, "ls -A lib; echo listed")
    spec["submitter"]["sources"][0]["submodules"] = []
    (config := team.box.user_home / ".gitconfig").write_text(team.box.identity + '[protocol "file"]\nallow = always\n')
    try:
        assert ann.wait(team.call(ann.token, "POST", "/jobs", spec).json["id"])["result"] == "listed"
    finally:
        config.write_text(team.box.identity)
    assert not team.box.home.modules.exists()


def test_an_admin_pushes_to_no_address_that_a_member_named(team):
    ann, admin = team.user("ann"), team.user("root", "admin")
    spec = team.spec(ann, "touch made")
    spec["submitter"]["sources"][0]["url"] = f"file://{admin.repo}"
    job = ann.wait(team.call(ann.token, "POST", "/jobs", spec).json["id"])
    assert f"`coding-jobs pr` as {ann.user}" in admin.cli("pr", job["id"], code=1).stderr
