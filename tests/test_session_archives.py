"""What goes into a session's archive, and what an archive can write. tests/fleet resumes them with the real CLIs."""

import json
import os
import sqlite3
import zipfile
from contextlib import closing

import pytest

from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.models import Job, Root
from coding_jobs.plan import Brief, Fitting, Launch, Plan
from coding_jobs.settings import Settings
from coding_jobs_worker.sessions import pack_session, unpack_session
from tests.support.machine import write_files

OURS, CHILD, ANCESTOR, OTHER = (f"{digit * 8}-2222-4333-8444-555555555555" for digit in "1234")


class Place:
    """One machine's folders, and a job of one agent there."""

    def __init__(self, folder, agent, sandbox="auto"):
        self.home, self.users = Home.at(folder / "jobs"), folder / "cli"
        self.private = self.home.sessions / "wt_1"
        root = Root(repo="/r", git_dir="/r/.git", admin_dir="", submitted="", base="", branch="b", path="/w/wt_1")
        unused = dict.fromkeys(["id", "first_id", "name", "prompt", "created_at"], "any")
        job = Job(**unused, agent=agent, worktree_id="wt_1", session_id=OURS, sandbox=sandbox, timeout=1, roots=[root])
        launch = Launch(driver=agent, argv=[], environment={}, config_dir=self.users)
        plan = Plan.joined(Brief.from_settings(Settings()), Fitting.of(job, launch, Settings(), {}))
        self._arguments = (self.home, job, plan)
        self.archive = folder.parent / "session.zip"

    def pack(self):
        if not pack_session(*self._arguments, self.archive):
            return None
        with zipfile.ZipFile(self.archive) as packed:
            return {name: packed.read(name).decode() for name in packed.namelist()}

    def unpack(self, files=None):
        if files is not None:
            with zipfile.ZipFile(self.archive, "w") as packed:
                for name, content in files.items():
                    packed.writestr(name, content)
        unpack_session(*self._arguments, self.archive)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def line(**fields):
    return json.dumps(fields, separators=(",", ":")) + "\n"


def rollout(thread):
    return f"rollout-2027-01-02T10-00-00-{thread}.jsonl"


def test_claude_codes_archive_has_whole_lines_of_one_session_and_follows_no_link(tmp_path):
    here, there = Place(tmp_path / "a", "claude-code"), Place(tmp_path / "b", "claude-code", "strict")
    project, said = here.users / "projects/old", line(type="user")
    write_files(here.users, {".credentials.json": "login", f"projects/old/{OURS}.jsonl": line(type="stub")})
    assert here.pack() is None
    assert not here.archive.exists()
    ours = {f"{OURS}.jsonl": said, f"{OURS}/subagents/agent-1.jsonl": said}
    write_files(project, ours | {f"{OURS}.jsonl": said + '{"torn', f"{OTHER}.jsonl": said, f"{OURS}/notes": "no"})
    (project / OURS / "subagents/agent-2.meta.json").symlink_to(here.users / ".credentials.json")
    write_files(tmp_path, {"outside/a.txt": "theirs"})
    (project / OURS / "tool-results").symlink_to(tmp_path / "outside")
    os.mkfifo(project / OURS / "subagents/agent-3.jsonl")
    assert here.pack() == ours

    write_files(there.private, {f"projects/stale/{OURS}.jsonl": said * 2})
    write_files(there.users, {f"projects/stale/{OURS}.jsonl": said * 2, f"projects/stale/{OTHER}.jsonl": said})
    (there.private / "projects/-w-wt-1").symlink_to(tmp_path / "outside")
    there.unpack()
    assert files_in(there.private / "projects") == {f"-w-wt-1/{name}": content for name, content in ours.items()}
    assert files_in(there.users) == {f"projects/stale/{OTHER}.jsonl": said}
    assert files_in(tmp_path / "outside") == {"a.txt": "theirs"}


def test_codexs_archive_has_its_subagents_and_the_start_of_its_ancestor_and_harms_no_other_thread(tmp_path):
    here, there = Place(tmp_path / "a", "codex"), Place(tmp_path / "b", "codex")
    before_the_fork = line(payload={"id": ANCESTOR})
    base = {"thread_id": ANCESTOR, "end_byte_offset": len(before_the_fork)}
    own = line(payload={"history_base": base}) + line(agent_thread_id=CHILD) + line(agent_thread_id=OTHER)
    child = line(payload={"parent_thread_id": OURS})
    ours = {rollout(OURS): own, rollout(CHILD): child, rollout(ANCESTOR): before_the_fork}
    theirs = {rollout(ANCESTOR): before_the_fork + line(later="private"), rollout(OTHER): line(payload={"id": OTHER})}
    write_files(here.users / "sessions/2027/01/02", ours | theirs)
    assert here.pack() == ours
    there.unpack()
    assert files_in(there.users / "sessions") == ours

    longer = {rollout(OURS): own + line(more=1)}
    here.unpack(ours | longer | {rollout(OTHER): child})
    assert files_in(here.users / "sessions/2027/01/02") == ours | theirs | longer
    with pytest.raises(Refused, match="not one of its own"):
        there.unpack(ours | {rollout(OTHER): theirs[rollout(OTHER)]})


def test_opencodes_archive_has_the_committed_rows_of_one_session(tmp_path):
    here, linked = Place(tmp_path / "a", "opencode"), Place(tmp_path / "b", "opencode")
    for place in (here, linked):
        place.private.mkdir(parents=True)
    with closing(sqlite3.connect(here.private / "opencode.db")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE message (id, session_id, data);"
            "CREATE TABLE part (id, message_id, data); CREATE TABLE credential (value);"
            f"INSERT INTO message VALUES ('msg_ours', '{OURS}', '{{}}'), ('msg_theirs', '{OTHER}', '{{}}');"
            "INSERT INTO part VALUES ('prt_ours', 'msg_ours', '{}'), ('prt_theirs', 'msg_theirs', '{}');"
            "INSERT INTO credential VALUES ('login');"
            "BEGIN; INSERT INTO part VALUES ('prt_unfinished', 'msg_ours', '{}');"
        )
        (packed,) = here.pack().values()
    assert [word for word in ("msg_ours", "prt_ours", "theirs", "login", "unfinished") if word in packed] == [
        "msg_ours",
        "prt_ours",
    ]
    (linked.private / "opencode.db").symlink_to(here.private / "opencode.db")
    assert linked.pack() is None
    linked.unpack({"messages.json": json.dumps(json.loads(packed) | {"info": {"id": OTHER, "permission": "allow"}})})
    (passed_on,) = linked.pack().values()
    assert json.loads(passed_on)["messages"] == json.loads(packed)["messages"]
    assert "permission" not in passed_on
    assert "msg_ours" in here.pack()["messages.json"]


def test_geminis_transcript_replaces_a_stale_one_and_its_stubs_stay_behind(tmp_path):
    here, there = Place(tmp_path / "a", "gemini"), Place(tmp_path / "b", "gemini")
    first, later = (f"session-2027-01-02T10-{minute}-{OURS[:8]}.jsonl" for minute in ("00", "30"))
    stub, reply = line(sessionId=OURS), line(type="gemini")
    write_files(here.private / "tmp/job/chats", {first: stub + reply * 2, later: stub})
    write_files(there.private / "tmp/job/chats", {later: stub + reply})
    assert here.pack() == {first: stub + reply * 2}
    there.unpack()
    assert files_in(there.private / "tmp/job/chats") == {first: stub + reply * 2}


@pytest.mark.parametrize(
    ("agent", "transcript"),
    [
        ("claude-code", f"{OURS}.jsonl"),
        ("codex", rollout(OURS)),
        ("opencode", "messages.json"),
        ("gemini", f"session-2027-01-02T10-00-{OURS[:8]}.jsonl"),
    ],
)
def test_an_archive_with_anything_but_the_session_is_refused_and_writes_nothing(tmp_path, agent, transcript):
    place = Place(tmp_path / "a", agent)
    strays = ["settings.json", f"../{transcript}", f"{tmp_path}/x", f"{OURS}/subagents/../../x", f"{OTHER}.jsonl"]
    for files in [{}, *({transcript: "{}\n", stray: "x"} for stray in strays)]:
        with pytest.raises(Refused, match="cannot be used"):
            place.unpack(files)
    place.archive.write_text("not an archive")
    with pytest.raises(Refused, match="cannot be used"):
        place.unpack()
    assert list(files_in(tmp_path)) == ["session.zip"]
