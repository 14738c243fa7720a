"""A fleet on a Redis or Valkey that someone else runs."""

import socket
import subprocess
from urllib.parse import quote

import pytest

from coding_jobs.store import Store
from coding_jobs_cli.redis_server import _bundled_server
from tests.support.fleet import Fleet
from tests.support.machine import Machine
from tests.support.programs import need

PASSWORD = "p@ss/w:rd#1%"


class Server:
    def __init__(self, kind, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        address, self.authority = f":{quote(PASSWORD, safe='')}@127.0.0.1:{port}/3", folder / "certificate.pem"
        options = {"bind": "127.0.0.1", "dir": folder, "requirepass": PASSWORD, "appendonly": "yes", "port": port}
        self.url, program = f"redis://{address}", _bundled_server()
        if kind == "Redis with TLS":
            need("redis-server", "openssl")
            # An authority as tutorials make it, with no key usage, which Python's strict mode refuses.
            request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            for rest in (
                f"-subj /CN=authority -keyout authority.key -out {self.authority.name}",
                f"-subj /CN=redis -keyout key.pem -out redis.pem -CA {self.authority.name} -CAkey authority.key"
                " -addext subjectAltName=IP:127.0.0.1",
            ):
                subprocess.run(f"{request} {rest}".split(), cwd=folder, check=True, capture_output=True)
            options |= {"port": 0, "tls-port": port, "tls-auth-clients": "no"}
            options |= {"tls-cert-file": folder / "redis.pem", "tls-key-file": folder / "key.pem"}
            self.url, program = f"rediss://{address}?ssl_ca_certs={self.authority}", "redis-server"
        self._argv = [program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
        self.store = Store(self.url)
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._argv, stdout=subprocess.DEVNULL)
        self.store.wait_until_up()

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def server(request, tmp_path):
    yield (server := Server(request.param, tmp_path))
    server.kill()


@pytest.mark.parametrize("server", ["Redis with TLS", "Valkey"], indirect=True)
def test_a_job_outlasts_the_kill_of_the_server_and_the_next_one_runs(server, playground, model, new_gate):
    fleet = Fleet(playground, model, env={"CODING_JOBS_REDIS_URL": server.url})
    try:
        fleet.worker("a")
        laptop = fleet.client()
        job_id = laptop.start(f"{(before := new_gate())}; echo 1 | tee one; {(after := new_gate())}")
        before.wait()
        server.kill()
        before.open()
        after.wait()
        server.start()
        after.open()
        assert (laptop.wait(job_id)["result"], len(before.visits())) == ("1", 1)
        assert laptop.resume(job_id, "cat one")["result"] == "1"
        assert server.store.get(job_id).status == "succeeded"
        assert not (fleet.hub.home.state / "redis").exists()
        if server.authority.exists():  # on another machine, the dispatcher's path leads nowhere
            server.authority.unlink()
            assert "CODING_JOBS_REDIS_URL" in laptop.cli("worker", "--name", "b", code=1).stderr
    finally:
        fleet.close()


@pytest.mark.parametrize("server", ["Redis with TLS"], indirect=True)
def test_a_wrong_password_a_strange_certificate_and_a_server_that_evicts_are_refused(server, playground, model):
    server.store.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    machine = Machine(playground, model)
    for url, complaint in (
        (server.url.replace("%25@", "@"), "refuses the password"),
        (server.url.partition("?")[0], "not trusted"),
        (server.url, "noeviction"),
    ):
        refusal = machine.cli("dispatcher", "--listen", "127.0.0.1:0", env={"CODING_JOBS_REDIS_URL": url}, code=1)
        assert complaint in refusal.stderr
        assert "w%3Ard" not in refusal.stderr
