"""Learns the hosts behind the user's package managers by watching each fetch one tiny, well-known package.

That finds a default registry, a mirror and the separate hosts that serve their files, none of which a lock file need
name. It runs only when a command asks for a host that is not yet allowed, in an empty folder, with the user's own
settings and nothing of the agent's.
"""

import asyncio
import hashlib
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.home import Home
from coding_jobs.hosts import HostRule
from coding_jobs_worker.sandbox.java_settings import java_variables
from coding_jobs_worker.sandbox.package_settings import PackageSettings, proxy_variables
from coding_jobs_worker.sandbox.proxy import Proxy, Request, resolve

_TRIAL_SECONDS = 20
_REMEMBER_SECONDS = 24 * 3600


class _Trial(NamedTuple):
    command: str
    files: Mapping[str, str] = {}


_CRATE = '[package]\nname = "t"\nversion = "0.0.0"\n[lib]\npath = "l.rs"\n[dependencies]\ncfg-if = "1"\n[workspace]\n'
_POM = (
    "<project><modelVersion>4.0.0</modelVersion><artifactId>t</artifactId><packaging>pom</packaging><parent>"
    "<groupId>org.apache</groupId><artifactId>apache</artifactId><version>23</version></parent></project>"
)
# Each repository is asked by itself, or the first that has the file would hide the other.
_GRADLE_BUILD = """gradle.rootProject { project ->
  [gradlePluginPortal: 21, mavenCentral: 23].each { name, version ->
    project.repositories.clear()
    project.repositories."$name"()
    def pom = project.dependencies.create("org.apache:apache:$version@pom")
    project.configurations.detachedConfiguration(pom).resolve()
  }
}
"""
# For each ecosystem, the first of these whose program is installed.
_TRIALS = {
    "python": [
        _Trial("uv pip install --no-cache --no-deps --only-binary :all: --target out six"),
        _Trial("pip download --no-cache-dir --no-deps --only-binary :all: --retries 0 six"),
        _Trial("pip3 download --no-cache-dir --no-deps --only-binary :all: --retries 0 six"),
    ],
    "npm": [_Trial("npm pack --ignore-scripts --fetch-retries 0 --no-update-notifier --cache cache ms")],
    "cargo": [_Trial("cargo fetch --config net.retry=0", {"Cargo.toml": _CRATE, "l.rs": ""})],
    "go": [_Trial("go mod download -modcacherw golang.org/x/sync@latest", {"go.mod": "module t\n"})],
    "ruby": [_Trial("gem fetch base64")],
    "composer": [_Trial("composer require --no-interaction --no-plugins --no-scripts psr/log")],
    "maven": [_Trial("mvn --batch-mode --settings maven.xml validate", {"pom.xml": _POM})],
    "gradle": [_Trial("gradle --no-daemon --gradle-user-home gradle help", {"settings.gradle": _GRADLE_BUILD})],
}


async def discover_registries(
    ecosystems: set[str], home: Home, environment: Mapping[str, str], settings: PackageSettings
) -> set[HostRule]:
    found = await asyncio.gather(*(_hosts_of(name, home, environment, settings) for name in ecosystems & set(_TRIALS)))
    return set().union(*found)


async def _hosts_of(
    ecosystem: str, home: Home, environment: Mapping[str, str], settings: PackageSettings
) -> set[HostRule]:
    path = environment["PATH"]
    trial = next((trial for trial in _TRIALS[ecosystem] if shutil.which(trial.command.split()[0], path=path)), None)
    if not trial:
        return set()
    setup = json.dumps([trial.command, sorted(map(str, settings.registries))])
    memory = home.state / f"registries-{hashlib.sha256(setup.encode()).hexdigest()[:16]}.json"
    with suppress(FileNotFoundError, ValueError):
        if time.time() - memory.stat().st_mtime < _REMEMBER_SECONDS:
            return {HostRule(*entry) for entry in json.loads(memory.read_text())}
    hosts, succeeded = await _watch(trial, home, environment, settings)
    if succeeded:
        memory.write_text(json.dumps(list(hosts)))
    return hosts


async def _watch(
    trial: _Trial, home: Home, environment: Mapping[str, str], settings: PackageSettings
) -> tuple[set[HostRule], bool]:
    hosts: set[HostRule] = set()

    async def note(request: Request) -> list[str]:
        hosts.add(HostRule(request.host, request.port))
        return await resolve(request.host, request.port)

    listener = socket.create_server(("127.0.0.1", 0))
    with closing(Proxy(note, environment)) as proxy, tempfile.TemporaryDirectory(dir=home.scratch) as folder:
        await proxy.serve(listener)
        for name, text in trial.files.items():
            Path(folder, name).write_text(text)
        settings.write_cargo_config(Path(folder))
        port = listener.getsockname()[1]
        Path(folder, "maven.xml").write_text(*settings.for_maven(Path(folder), port).values())
        variables = {**environment, **proxy_variables(f"http://127.0.0.1:{port}")}
        variables |= java_variables(Path(folder), Path(environment["HOME"]), port)
        variables |= {"COMPOSER_CACHE_DIR": f"{folder}/composer", "GEM_SPEC_CACHE": f"{folder}/gems"}
        variables |= {"CARGO_HOME": f"{folder}/cargo", "GOPATH": f"{folder}/go", "GOMODCACHE": f"{folder}/go/mod"}
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            trial.command.split(), cwd=folder, env=variables, stdin=quiet, stdout=quiet, stderr=quiet
        )
        try:
            await asyncio.to_thread(process.wait, _TRIAL_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    return hosts, process.returncode == 0
