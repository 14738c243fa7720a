"""A check tests the job's code, however the user's own commands come by their checkout."""

import os
import subprocess
import sys

import pytest

from tests.support.landing import install
from tests.support.machine import write_files
from tests.support.packages import SHOP, python_pages
from tests.support.programs import need

TEST = "python -c 'import shop; assert shop.total() == 3'"
RIGHT, WRONG = "echo '# fine' >> src/shop/__init__.py", "sed -i s/3/4/ src/shop/__init__.py"


def activate(machine, venv, *install_arguments):
    need("uv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    argv = ["uv", "pip", "install", "--quiet", "--no-cache", "--python", venv, *install_arguments]
    subprocess.run(argv, cwd=machine.repo, env=machine.env, check=True)
    machine.env["PATH"] = f"{venv}/bin{os.pathsep}{machine.env['PATH']}"


def verdicts(machine, agent, check, *changes, options=()):
    started = [machine.start(each, "--verify", check, "--fix-rounds", "0", *options, agent=agent) for each in changes]
    jobs = [machine.wait(job_id, None) for job_id in started]
    assert [job["verify"]["base_was_red"] for job in jobs if not job["verify"]["passed"]] == [False], jobs[0]["tail"]
    return [job["verify"]["passed"] for job in jobs]


@pytest.mark.parametrize(("place", "how"), [("repo/.venv", "--editable"), ("home/envs/shop", "--reinstall")])
def test_the_users_environment_leads_to_the_worktree(machine, either_agent, place, how):
    machine.commit(SHOP | {".coding-jobs.toml": 'setup = ""'})
    activate(machine, machine.folder / place, how, ".")
    assert verdicts(machine, either_agent, TEST, RIGHT, WRONG) == [True, False]


def test_a_bare_project_gets_its_own_environment_with_the_users_tools_behind_it(machine, registry):
    registry.pages |= python_pages("dep") | python_pages("tool")
    write_files(machine.user_home, {".config/pip/pip.conf": f"[global]\nindex-url = {registry.url}/simple\n"})
    machine.commit(SHOP | {"requirements-dev.txt": "dep\n", "requirements-docs.txt": "missing\n"})
    activate(machine, machine.repo / ".venv", "--index-url", f"{registry.url}/simple", "tool", "--editable", ".")
    job = machine.run(
        f"{RIGHT}; which python pip", "--verify", f"{TEST}; python -c 'import dep, tool'", agent="confined"
    )
    assert job["result"].split() == [f"{job['worktree_path']}/.venv/bin/{name}" for name in ("python", "pip")]
    assert (job["warnings"], job["left_out"], machine.changed_files(job)) == ([], [], ["src/shop/__init__.py"])
    write_files(machine.home.worktree(job["worktree_id"]), {"src/shop/__init__.py": "def total(): return 4\n"})
    assert machine.cli("exec", job["id"], "--", "python", "-c", "import shop; print(shop.total())").stdout == "4\n"


def test_programs_and_variables_that_name_the_checkout(machine, either_agent):
    for name in ("bin/on-path", "tools/linked", "tools/named", "packages/lib/check"):
        install(machine.repo / name, "true")
    machine.commit({".gitignore": "node_modules\n"})
    (programs := machine.user_home / ".local/bin").mkdir(parents=True)
    (programs / "linked").symlink_to(machine.repo / "tools/linked")
    (modules := machine.repo / "node_modules/.bin").mkdir(parents=True)
    (modules / "of-workspace").symlink_to("../../packages/lib/check")
    machine.env["PATH"] = os.pathsep.join(map(str, [machine.repo / "bin", programs, modules, machine.env["PATH"]]))
    machine.env["TOOLS"] = str(machine.repo / "tools")
    check = 'for each in on-path linked of-workspace "$TOOLS/named"; do $each | grep job; done'
    job = machine.run(
        "echo 'echo job' | tee -a bin/* tools/* packages/*/*", "--verify", check, "--env", "TOOLS", agent=either_agent
    )
    assert job["verify"]["passed"]


def test_each_roots_check_has_that_roots_environment(machine):
    settings = 'setup = "python -m venv --without-pip .venv"\nverify = "test $VIRTUAL_ENV = $PWD/.venv"\n'
    for repo in (machine.repo, other := machine.make_repo("other")):
        machine.commit({".coding-jobs.toml": settings, ".gitignore": "*.log\n"}, repo)
    job = machine.run("touch repo/a repo/.venv/lib/a.log", "--root", f"other={other}", "--fix-rounds", "0")
    assert len(job["checks"]) == 2 and all("dependencies" in name for name in job["left_out"])


def test_a_checkout_that_is_readable_is_still_closed_to_a_check(machine):
    need("bwrap")
    machine.configure(f'readable = ["{machine.repo}"]\n')
    job = machine.run(
        f"echo job > README.md; cat {machine.repo}/README.md",
        "--verify",
        f"grep job {machine.repo}/README.md",
        agent="confined",
    )
    assert job["result"] == "hello"


def test_what_setup_has_made_of_the_base_is_not_what_is_checked(machine, either_agent):
    settings = 'setup = "mkdir built; cp src/* built"\nverify = "! grep -r wrong built"\nfix_rounds = 0\n'
    machine.commit({".coding-jobs.toml": settings, ".gitignore": "built\n", "src/a": "right\n"})
    changes = (
        "echo wrong > src/a",
        "echo wrong > src/new",
        "echo better > src/a",
        "echo wrong > notes",
        "echo wrong > built/a",
    )
    jobs = [machine.wait(job_id, None) for job_id in [machine.start(each, agent=either_agent) for each in changes]]
    assert [job["verify"]["passed"] for job in jobs] == [False, False, True, True, True]
    assert ["gets a fresh checkout" in machine.log(job["id"]) for job in jobs] == [True, True, True, False, True]
    machine.cli("merge", jobs[2]["id"], jobs[3]["id"])
    assert machine.git("worktree", "list").count("\n") == 3
