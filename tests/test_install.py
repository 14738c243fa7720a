"""The package as users install it: outside the checkout, on a machine with no Redis."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import PATH, ROOT, path_without


def _uv(*arguments):
    # The caller's own variables say how this machine reaches its package index.
    done = subprocess.run([shutil.which("uv", path=PATH), *map(str, arguments)], env=os.environ, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_package_runs_a_job(own_machine, form):
    machine, source, environment = own_machine, own_machine.make_repo("source"), own_machine.folder / "environment"
    for name in ("core", "dispatcher", "worker", "cli"):
        shutil.copytree(ROOT / name, source / name)
    machine.commit({name: (ROOT / name).read_text() for name in ("pyproject.toml", "LICENSE", ".gitignore")}, source)
    package = f"git+{source.as_uri()}"
    if form == "wheel":
        _uv("build", "--wheel", "--python", sys.executable, "--out-dir", machine.folder / "dist", source)
        (package,) = (machine.folder / "dist").glob("*.whl")
    _uv("venv", "--python", sys.executable, environment)
    _uv("pip", "install", "--python", environment, "--constraint", ROOT / "requirements.lock", package)
    shutil.rmtree(source)

    machine.env["PATH"] = path_without(machine.folder / "bin", "redis-server", "valkey-server", "coding-jobs")
    done = machine.cli("run", "echo x > x.txt; echo works", "--agent", "sh", executable=environment / "bin/coding-jobs")
    assert done.stdout == "works\n"
    assert machine.service("redis").exe().startswith(str(environment))
