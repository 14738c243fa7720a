"""Submit here, run there, get a local branch back."""

import hashlib
import os
import subprocess
from pathlib import Path

from coding_jobs.exchange.client import FleetApi
from coding_jobs.exchange.remote import Remote
from coding_jobs_dispatcher.fleet.repositories import MOST_SENT_REFS
from tests.support.disk_faults import DiskFaults
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.waiting import until


def objects_at_dispatcher(fleet, job):
    source = job["roots"][0]["source"]["id"]
    repository = fleet.hub.home.exchange / "repositories" / job["owner"] / source
    counts = dict(line.split(": ") for line in fleet.hub.git("count-objects", "-v", cwd=repository).splitlines())
    return int(counts["count"]) + int(counts["in-pack"])


def test_unpushed_and_dirty_work_goes_there_and_a_branch_comes_back_and_merges(fleet, laptop):
    laptop.commit({f"file{n}": str(n) for n in range(50)})
    write_files(laptop.repo, {"dirty.txt": "not committed\n"})
    done = laptop.cli("run", "cp dirty.txt seen.txt; pwd", "--agent", "sh", "--dirty", "--on", "b")
    assert done.stdout.startswith(str(fleet.workers["b"].machine.home.worktrees))
    assert "of repo to the dispatcher" in done.stderr
    (job,) = laptop.json("list", "--limit", "1")
    assert (job["worker"], job["repo"]) == ("b", str(laptop.repo))
    assert laptop.committed(job, "seen.txt") == "not committed"
    assert len(laptop.git("worktree", "list").splitlines()) == 1
    assert "+not committed" in laptop.cli("diff", job["id"]).stdout
    assert job["id"] in laptop.cli("review").stdout
    assert "on b" in laptop.cli("worktree", "list").stdout
    laptop.cli("merge", job["id"])
    assert laptop.git("show", "main:seen.txt") == "not committed"
    laptop.cli("show", job["id"])
    assert laptop.git("branch", "--list", "cj/*") == ""

    before = objects_at_dispatcher(fleet, job)
    laptop.commit({"one more": "x"})
    assert laptop.run("true")["worker"] == "b"  # which has the repository
    assert objects_at_dispatcher(fleet, job) - before <= 5


def test_after_and_resume_go_on_at_another_worker_with_what_the_user_added(fleet, laptop):
    first = laptop.start("echo 1 > one", "--on", "a")
    second = laptop.run("cat one > two", "--after", first, "--on", "b")
    laptop.cli("wait", first, second["id"])
    assert laptop.committed(second, "two") == "1"
    moved = laptop.resume(first, "cat one > three", "--on", "b")
    path = laptop.cli("worktree", "restore", first).stdout.strip()
    assert path.startswith(str(laptop.home.worktrees))
    write_files(laptop.home.worktrees / moved["worktree_id"], {"mine": "by hand\n"})
    back = laptop.resume(first, "cat one three mine", "--on", "a")
    assert back["result"] == "1\n1\nby hand"
    laptop.cli("show", back["id"])
    assert laptop.changed_files(back) == ["mine", "one", "three"]


def test_a_branch_that_the_user_has_moved_is_left_alone(laptop):
    job = laptop.run("echo 1 > one")
    laptop.git("switch", "--quiet", "--create", job["branch"])
    mine = laptop.commit({"mine": "x"})
    assert "has other commits here" in laptop.cli("wait", job["id"]).stderr
    assert "has other commits here" in laptop.cli("merge", job["id"], code=1).stderr
    assert laptop.git("rev-parse", job["branch"]) == mine


def test_edits_go_along_from_any_client_and_those_that_come_too_late_are_named(fleet, laptop):
    other, job = fleet.client("olga"), laptop.run("echo 1 > one")
    write_files(Path(other.cli("worktree", "restore", job["id"]).stdout.strip()), {"early": "x"})
    resumed = other.resume(job["id"], "ls")
    assert "early" in resumed["result"]
    write_files(other.home.worktrees / job["worktree_id"], {"late": "kept by hand\n"})
    *_, command, _ = other.cli("diff", job["id"]).stderr.split("`")
    assert "+kept by hand" in other.git(*command.split()[1:], cwd=next(other.home.repositories.glob("ann/*")))

    other.run("true")
    heading, *rows = other.cli("list", "--limit", "2").stdout.splitlines()
    assert [line.split()[1] for line in (heading, *rows)] == ["OWNER", "olga", "ann"]


def test_jobs_can_use_one_branch_in_turn_on_one_worker(laptop):
    on_a = ("--branch", "feature", "--on", "a")
    first = FleetApi(laptop.transport).wait_for(laptop.start("touch one", *on_a))
    assert laptop.run("touch two; ls", *on_a)["result"].split() == ["README.md", "one", "two"]
    laptop.git("branch", "--delete", "--force", "feature")
    assert laptop.run("touch three; ls", *on_a)["result"].split() == ["README.md", "three"]
    resumed = laptop.api.resume(first["id"], {"prompt": "ls"})
    assert laptop.wait(resumed["id"])["result"].split() == ["README.md", "one"]


def test_the_dispatchers_refs_stay_few_and_pushes_small(fleet, laptop):
    base = laptop.commit({f"file{n}": str(n) for n in range(50)})
    remote, source_id, git_dir = Remote(laptop.transport), "0" * 16, laptop.repo / ".git"
    remote.send(source_id, ["repo"], git_dir, base)
    job = {"owner": "ann", "roots": [{"source": {"id": source_id}}]}
    there = fleet.hub.home.exchange / "repositories" / "ann" / source_id
    laptop.env["GIT_COMMITTER_DATE"] = "2090-01-01T00:00:00Z"  # so that no ref is left which the laptop knows
    others = [laptop.git("commit-tree", "-m", n, f"{base}^{{tree}}", cwd=there) for n in range(MOST_SENT_REFS)]
    for commit in others:
        (there / "refs/sent" / commit).write_text(f"{commit}\n")
    laptop.git("config", "receive.unpackLimit", "1", cwd=there)  # so that objects which come again are counted again
    before = objects_at_dispatcher(fleet, job)
    remote.send(source_id, ["repo"], git_dir, laptop.commit({"one more": "x"}))
    assert objects_at_dispatcher(fleet, job) - before <= 6
    assert len(laptop.git("for-each-ref", cwd=there).splitlines()) == 7
    assert {base, *others} <= set(laptop.git("rev-list", "--all", cwd=there).split())


def test_a_long_log_is_whole_for_a_follower_and_afterwards(laptop):
    job_id = laptop.start("for n in $(seq 400); do echo line $n; sleep 0.001; done")
    for options in (["--follow"], []):
        lines = [
            line.split("line ")[1]
            for line in laptop.cli("logs", job_id, *options).stdout.splitlines()
            if "line " in line
        ]
        assert lines == [str(n) for n in range(1, 401)]


def test_a_job_on_the_machine_of_its_repository_is_a_linked_worktree(fleet):
    machine = fleet.workers["b"].machine
    job = machine.run("echo 1 > one")
    assert job["worker"] == "b"
    assert job["worktree_path"] in machine.git("worktree", "list")
    assert machine.run("echo 2 > here", "--workspace", "current")["worker"] == "b"
    assert (machine.repo / "here").exists()
    assert machine.resume(job["id"], "cat one", "--on", "a")["result"] == "1"


def test_a_url_works_from_the_cli_and_from_the_api_and_a_schedule_says_what_it_follows(fleet, laptop):
    upstream = laptop.make_repo("upstream")
    laptop.commit({".coding-jobs.toml": 'verify = "test -f made"\n'}, upstream)
    url = f"file://{upstream}"
    job = laptop.run("touch made", "--repo", url, cwd=laptop.folder)
    assert (job["repo"], job["verify"]["passed"]) == (url, True)
    assert "made" in laptop.cli("diff", job["id"]).stdout
    refusal = laptop.cli("merge", job["id"], code=1).stderr
    subprocess.run(refusal.split("`")[-2], shell=True, cwd=upstream, env=laptop.env, check=True)
    assert "made" in laptop.git("ls-tree", job["branch"], cwd=upstream)

    asked = {"prompt": "touch made; cat README.md", "agent": "sh", "repo": url}
    theirs = laptop.wait(laptop.transport.request("POST", "/jobs", asked)["id"])
    assert theirs["result"] == "hello"
    write_files(laptop.folder / "bin", {"gh": "#!/bin/sh\necho opened\n"})
    (laptop.folder / "bin/gh").chmod(0o755)
    assert (
        laptop.cli("pr", theirs["id"], env={"PATH": f"{laptop.folder}/bin:{laptop.env['PATH']}"}).stdout == "opened\n"
    )
    assert laptop.git("diff", "--name-only", f"main...{theirs['branch']}", cwd=upstream) == "made"
    # The machine of b has two copies of the URL: its own client's, and its worker's.
    after = ("--repo", url, "--after", job["id"], "--on", "b")
    ann = {"CODING_JOBS_TOKEN": laptop.token}
    assert fleet.workers["b"].machine.run("ls made", *after, env=ann)["result"] == "made"
    assert "Cannot fetch" in laptop.cli("start", "x", "--repo", f"{url}-none", code=1).stderr

    every = ("touch made; cat README.md", "--agent", "sh", "--every", "1d")
    assert "follows main in file://" in laptop.cli("schedule", "add", "there", *every, "--repo", url).stdout
    assert "follows main as a job started from it last sent it" in laptop.cli("schedule", "add", "here", *every).stdout
    for name, repo in (("there", upstream), ("here", laptop.repo)):
        laptop.commit({"README.md": name, ".coding-jobs.toml": f'verify = "echo {name}"\n'}, repo)
        laptop.run("true")
        run = laptop.wait(laptop.cli("schedule", "run", name).stdout.strip())
        assert (run["result"], run["checks"][0]["command"]) == (name, f"echo {name}")
        laptop.cli("schedule", "remove", name)


def test_a_url_works_on_one_machine(machine):
    upstream = machine.make_repo("upstream")
    machine.git("switch", "--quiet", "--create", "next", cwd=upstream)
    machine.commit({"README.md": "next"}, upstream)
    job = machine.run("cat README.md; touch made", "--repo", f"file://{upstream}", "--base", "main", agent="confined")
    assert (job["result"], job["roots"][0]["target"]) == ("hello", "main")


def test_submodule_commits_travel_both_ways(laptop):
    library = laptop.make_repo("library")
    laptop.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "lib")
    laptop.commit({"unpushed": "only here\n"}, laptop.repo / "lib")
    laptop.commit({})
    job = laptop.run("cat lib/unpushed; echo 1 > lib/made", "--on", "a")
    assert job["result"] == "only here"
    assert laptop.resume(job["id"], "cat lib/made", "--on", "b")["result"] == "1"
    assert "b/lib/made" in laptop.cli("diff", job["id"]).stdout
    laptop.git("submodule", "--quiet", "deinit", "--force", "lib")
    library.rename(laptop.folder / "gone")
    assert "submodule lib cannot be fetched" in laptop.cli("start", "x", "--agent", "sh", code=1).stderr


def test_lfs_objects_travel_both_ways_or_the_job_is_refused(laptop):
    need("git-lfs")
    laptop.git("lfs", "install", "--local", "--skip-repo")
    content = os.urandom(300_000)
    older = laptop.commit({".gitattributes": "*.bin filter=lfs -text\n", "big.bin": b"older"})
    laptop.commit({"big.bin": content})
    job = laptop.run("printf draft > double.bin", agent="confined")
    laptop.wait(laptop.api.resume(job["id"], {"prompt": "cat big.bin big.bin > double.bin"})["id"])
    laptop.cli("merge", job["id"])
    assert next((laptop.repo / ".git/lfs/objects").rglob(hashlib.sha256(b"draft").hexdigest())).read_text() == "draft"
    assert laptop.run("cat big.bin", "--base", older)["result"] == "older"
    assert (laptop.repo / "double.bin").read_bytes() == 2 * content
    assert laptop.git("show", "main:double.bin").startswith("version https://git-lfs")
    laptop.commit({"lost.bin": b"lost"})
    object_id = laptop.git("show", "main:lost.bin").split("sha256:")[1][:64]
    next((laptop.repo / ".git/lfs/objects").rglob(object_id)).unlink()
    assert "LFS object of lost.bin is not on this machine" in laptop.cli("start", "x", "--agent", "sh", code=1).stderr


def test_shallow_and_sha256_repositories_travel(laptop):
    laptop.commit({"second": "2"})
    laptop.git("clone", "--quiet", "--depth=1", f"file://{laptop.repo}", laptop.folder / "shallow")
    for repo in (laptop.folder / "shallow", laptop.make_repo("long-ids", "--object-format=sha256")):
        job = laptop.run("echo 1 > one", cwd=repo)
        laptop.cli("merge", job["id"], cwd=repo)
        assert (repo / "one").exists()


def test_only_named_variables_leave_the_machine(fleet, laptop):
    variables = {"NAMED": "named-value", "UNNAMED": "unnamed-value"}
    job = laptop.run('echo "${#NAMED} ${#UNNAMED} $HOME"', "--env", "NAMED", "--on", "a", env=variables)
    assert job["result"] == f"11 0 {fleet.workers['a'].machine.user_home}"
    until(lambda: not list(fleet.workers["a"].machine.home.job_logs.glob("*.unsent")))


def test_a_client_that_is_killed_with_its_git_while_it_fetches_a_result_can_fetch_it_again(laptop):
    faults = DiskFaults(laptop.folder / "faults", ["take_in"])

    def show_new_result(name, how, at, code):
        job_id = laptop.run(f"touch {name}")["id"]
        faults.order(how, at)
        laptop.cli("show", job_id, env=faults.variables, code=code)
        return job_id

    show_new_result("counted", "nothing", 0, code=0)
    writes = [at for at, (_, ways) in enumerate(faults.steps(), 1) if "killed with git halfway" in ways]
    for at in writes:
        laptop.cli("merge", show_new_result(at, "killed with git at its first write", at, code=-9))
    assert (len(laptop.git("ls-files").split()) - 1, list(laptop.repo.glob(".git/**/*.lock"))) == (len(writes), [])
    assert len(writes) >= 3
