from coding_jobs.workspace.spares import Spares
from tests.support.waiting import until


def test_a_worker_keeps_a_spare_of_its_copy_and_the_job_can_go_on_elsewhere(fleet, laptop):
    worker = fleet.workers["b"].machine
    spares = Spares(worker.home)
    laptop.commit({".coding-jobs.toml": 'setup = "pwd >where; sleep 0.5"\n'})
    worker.configure("spares = 1\n")
    try:
        laptop.run("true", "--on", "b")
        (spare,) = until(lambda: list(filter(spares.ready, spares.all())))
        laptop.commit({"later": "x"})
        job = laptop.run("cat where; cp later mine", "--on", "b")
    finally:
        worker.configure()
    assert job["result"] == job["worktree_path"] == str(worker.home.worktrees / spare.id)
    assert job["worktree_id"] in worker.home.worktree_ids()
    elsewhere = laptop.resume(job["id"], "cat mine >again", "--on", "a")
    assert elsewhere["worktree_path"].endswith(job["worktree_id"])
    back = laptop.resume(job["id"], "cat again", "--on", "b")
    assert (back["result"], back["worktree_path"]) == ("x", job["worktree_path"])
