"""`allow`."""

import tomllib

from tests.support.machine import write_files
from tests.support.shell import fetch
from tests.support.terminal import Terminal


def blocked_job(machine, upstream):
    upstream.pages["http://docs.test/"] = b"the docs"
    write_files(machine.user_home, {"data/in.csv": "the rows\n", ".ssh/id": "hunter2\n", "out/kept": ""})
    commands = f"{fetch('http://docs.test/')}; cat ~/data/in.csv; cat ~/.ssh/id; touch ~/out/new; true"
    return machine.run(commands, agent="confined")


def test_yes_opens_all_but_credentials_for_this_repository_and_resumes(machine, upstream):
    machine.configure("# my own words\n")
    job = blocked_job(machine, upstream)
    assert f"coding-jobs allow {job['id']}" in machine.cli("show", job["id"]).stdout
    assert "--yes" in machine.cli("allow", job["id"], code=1).stderr
    resumed = machine.wait(machine.json("allow", job["id"], "--yes", "--resume")["resumed"]["id"])
    assert (resumed["result"].split("\n"), (machine.user_home / "out/new").exists()) == (["the docs", "the rows"], True)
    text = machine.home.config_file.read_text()
    table = {"allowed_hosts": ["docs.test:80"], "readable": ["~/data/in.csv"], "writable": ["~/out"]}
    assert (tomllib.loads(text)["repos"], "# my own words" in text) == ({str(machine.repo): table}, True)
    assert machine.json("allow", job["id"], "--yes")["added"] == []
    assert machine.run(fetch("http://docs.test/"), agent="confined", cwd=machine.make_repo("other"))["denied"]


def test_a_terminal_asks_about_each(machine, upstream):
    machine.configure(f'[repos."{machine.repo}/"]\nallowed_hosts = ["old.test"]\n')
    terminal = Terminal(machine, "allow", blocked_job(machine, upstream)["id"])
    for question, answer in {
        "docs.test:80?": "y",
        "in.csv?": "n",
        "kept there?": "",
        "out?": "n",
        "Resume": "n",
    }.items():
        terminal.read_until(question)
        terminal.type(f"{answer}\n")
    terminal.finish()
    (table,) = tomllib.loads(machine.home.config_file.read_text())["repos"].values()
    assert table == {"allowed_hosts": ["old.test", "docs.test:80"]}
