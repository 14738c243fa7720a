"""compose.yaml, validated by Docker Compose and then run as plain processes in a network of their own."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.fleet import kill_all_of
from tests.support.machine import Machine
from tests.support.programs import ROOT, need
from tests.support.waiting import until

SECRETS = {"CODING_JOBS_TOKEN": "token" * 8, "REDIS_PASSWORD": "redis" * 8, "FLOWER_PASSWORD": "flower" * 8}


def compose_config(variables):
    program = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    environment = {"PATH": os.environ["PATH"], **variables}
    if not shutil.which(program[0]) or subprocess.run([*program, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    argv = [*program, "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(argv, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    done = compose_config({name: value for name, value in SECRETS.items() if name != secret})
    assert done.returncode and secret in done.stderr


def test_the_image_has_what_it_copies_and_an_ordinary_user():
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
    copied = [name for words in lines if words[0] == "COPY" and "--from" not in words[1] for name in words[1:-1]]
    let_in = (ROOT / ".dockerignore").read_text().split()
    assert copied and all((ROOT / name).exists() and f"!{name}" in let_in for name in copied)
    assert ["USER", "jobs"] in lines and lines[-1] == ["ENTRYPOINT", '["coding-jobs"]']


def test_its_commands_and_variables_make_a_healthy_fleet_that_runs_a_job(playground, model):
    need("unshare", "nsenter", "ip", "redis-server", "curl")
    services = json.loads(compose_config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    laptop = Machine(playground, model)
    (hosts := laptop.folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
    network = f"ip link set lo up && mount --bind {hosts} /etc/hosts && echo ready && exec cat"
    user, as_user = ([], []) if os.geteuid() == 0 else (["--map-root-user"], ["--user", "--preserve-credentials"])

    with ExitStack() as running:

        def start(argv, **options):
            process = running.enter_context(subprocess.Popen(argv, text=True, **options))
            running.callback(process.kill)
            return process

        holder = start(["unshare", *user, "--net", "--mount", "sh", "-c", network], stdin=-1, stdout=-1)
        assert holder.stdout.readline() == "ready\n"

        def inside(machine, folder, argv, variables={}):  # noqa: B006
            enter = ["nsenter", f"--target={holder.pid}", *as_user, "--net", "--mount", f"--wd={folder}"]
            environment = {name: value for name, value in machine.env.items() if "proxy" not in name.lower()}
            return {"args": [*enter, *argv], "env": environment | {name: v for name, v in variables.items() if v}}

        def in_container(name, machine, argv):
            words = [word.replace("$$", "$") for word in argv]
            return inside(machine, machine.folder, words, services[name]["environment"])

        containers = [(name, Machine(playground, model)) for name in (*services, "worker")]
        for number, (name, machine) in enumerate(containers):
            argv = [*(["coding-jobs"] if "build" in services[name] else []), *services[name]["command"]]
            if name == "worker":  # each container has a host name of its own
                argv = ["unshare", "--uts", "sh", "-c", f'hostname replica{number} && exec "$@"', "sh", *argv]
            log = running.enter_context((machine.folder / "log").open("w"))
            running.callback(kill_all_of, machine)
            call = in_container(name, machine, argv)
            start(call["args"], env=call["env"], stdout=log, stderr=log)
        for name, machine in containers:
            check = in_container(name, machine, services[name]["healthcheck"]["test"][1:])
            until(lambda check=check: subprocess.run(**check, capture_output=True).returncode == 0)

        def on_laptop(*argv, **options):
            return subprocess.run(**inside(laptop, laptop.repo, argv), capture_output=True, text=True, **options).stdout

        assert "Joined" in on_laptop("coding-jobs", "join", "http://127.0.0.1:8443", input=SECRETS["CODING_JOBS_TOKEN"])
        assert len(json.loads(on_laptop("coding-jobs", "workers", "list", "--json"))) == 2
        job = json.loads(on_laptop("coding-jobs", "run", "echo made > file", "--agent", "confined", "--json"))
        assert laptop.committed(job, "file") == "made"
        flower = ("curl", "--silent", "--output", os.devnull, "--write-out", "%{http_code}", "http://127.0.0.1:5555/")
        assert on_laptop(*flower) == "401"
        assert on_laptop(*flower, "--user", f"admin:{SECRETS['FLOWER_PASSWORD']}") == "200"
        assert "NOAUTH" in on_laptop("redis-cli", "ping")
