"""Submit here, run there, get a local branch back."""

import os
import subprocess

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
    assert laptop.wait(laptop.transport.request("POST", "/jobs", asked)["id"])["result"] == "hello"
    assert "Cannot fetch" in laptop.cli("start", "x", "--repo", f"{url}-none", code=1).stderr

    every = ("touch made; cat README.md", "--agent", "sh", "--every", "1d")
    assert "follows main in file://" in laptop.cli("schedule", "add", "there", *every, "--repo", url).stdout
    assert "follows main as a job started from it last sent it" in laptop.cli("schedule", "add", "here", *every).stdout
    for name, repo in (("there", upstream), ("here", laptop.repo)):
        laptop.commit({"README.md": name}, repo)
        laptop.run("true")
        assert laptop.wait(laptop.cli("schedule", "run", name).stdout.strip())["result"] == name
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
    laptop.commit({".gitattributes": "*.bin filter=lfs -text\n", "big.bin": content})
    job = laptop.run("cat big.bin big.bin > double.bin", agent="confined")
    laptop.cli("merge", job["id"])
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
