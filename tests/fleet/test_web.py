"""The page's routes in a fleet: which worker acts, and what a member gets."""

from tests.web.visitor import Visitor, next_event


def changed_paths(visitor, job_id):
    snapshot = visitor.api(f"/jobs/{job_id}/diff")["snapshot"]
    return [file["path"] for file in visitor.api(f"/jobs/{job_id}/diff/{snapshot}/files")["files"]], snapshot


def test_the_worker_with_the_checkout_starts_and_merges_a_job_that_runs_elsewhere(fleet, laptop):
    visitor, box = Visitor(laptop), fleet.workers["a"].machine
    assert "secure" in visitor.set_cookie.lower()
    repo = box.make_repo("for-the-page")
    assert "choose one" in visitor.api("/checkouts/locate", {"repo": str(repo)}, 409)
    submitter = visitor.api("/checkouts/locate?worker=a", {"repo": str(repo)})["submitter"]
    assert "environment" not in submitter
    job = visitor.api("/jobs", {"prompt": "echo x | tee new.txt", "agent": "sh", "on": "b", "submitter": submitter})
    assert fleet.hub.wait(job["id"])["owner"] == "ann"
    assert "x" in [event["text"] for event in visitor.api(f"/jobs/{job['id']}/transcript")["events"]]
    assert changed_paths(visitor, job["id"])[0] == ["new.txt"]
    assert visitor.errand("merge", job["id"])["error"] is None
    assert (repo / "new.txt").read_text() == "x\n"


def test_a_member_gets_only_their_own_and_the_command_to_merge_it(fleet, laptop):
    member = fleet.client("mia-on-the-page", "member")
    theirs, admin = Visitor(member), Visitor(laptop)
    stream = theirs.open("GET", "/api/v1/live")
    next_event(stream, "stale")
    other = laptop.run("echo private > a.txt")["id"]
    own = member.run("echo mine > b.txt", agent="confined")["id"]
    assert [card["id"] for card in next_event(stream, "cards")] == [own]
    stream.close()
    for query in ("", "q=echo"):
        assert [card["id"] for card in theirs.api(f"/cards?{query}")["cards"]] == [own]
    assert theirs.api("/choices")["repositories_used"] == [str(member.repo)]
    assert sum(sum(day["jobs"].values()) for day in theirs.api("/history")) == theirs.api("/counts")["in_review"] == 1

    assert changed_paths(theirs, own)[0] == ["b.txt"]
    diff = f"/jobs/{other}/diff/{changed_paths(admin, other)[1]}"
    for path in (f"/cards/{other}", f"/jobs/{other}/transcript", f"{diff}/files", f"{diff}/files/0", f"{diff}/patch"):
        theirs.api(path, status=404)
    theirs.api("/errands", {"action": "remove", "ids": [other]}, 404)
    for action in ("merge", "resolve", "gc"):
        theirs.api("/errands", {"action": action, "ids": [own]}, 403)
    theirs.api("/checkouts/locate?worker=a", {"repo": str(laptop.repo)}, 403)
    assert theirs.send("GET", "/metrics").status == 403

    (row,) = theirs.api("/review")["rows"]
    assert row["command"] == f"coding-jobs merge {own}" and row["why_not_here"]
    assert "its owner's machine" in admin.api("/errands", {"action": "merge", "ids": [own]}, 409)
    assert f"`coding-jobs merge {other}`" in admin.api("/errands", {"action": "merge", "ids": [other]}, 409)
