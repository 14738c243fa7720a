"""Which hosts an entry, a lock file or a settings file names. Nothing here opens a connection."""

import asyncio
from types import SimpleNamespace

import pytest

from coding_jobs.git import Git
from coding_jobs.hosts import HostRule
from coding_jobs.plan import Access
from coding_jobs_worker.sandbox import egress
from coding_jobs_worker.sandbox.package_settings import PackageSettings
from coding_jobs_worker.sandbox.proxy import Blocked, Request
from coding_jobs_worker.sandbox.registries import Project, add_commit
from tests.support.machine import write_files


@pytest.mark.parametrize(
    ("entry", "host", "port", "is_covered"),
    [
        ("Example.test", "example.test", 8443, True),
        ("example.test", "a.example.test", 443, False),
        ("example.test:443", "example.test", 80, False),
        ("*.example.test", "a.b.example.test", 443, True),
        ("*.example.test", "example.test", 443, False),
        ("*.example.test", "badexample.test", 443, False),
        ("[::1]:80", "::1", 80, True),
    ],
)
def test_what_an_entry_covers(entry, host, port, is_covered):
    assert HostRule.parse(entry).covers(host, port) == is_covered


@pytest.mark.parametrize("entry", ["", "*", "https://example.test", "example.test/path", "example.test:0"])
def test_a_malformed_entry_is_refused(entry):
    with pytest.raises(ValueError, match="write a host as"):
        HostRule.parse(entry)


@pytest.mark.parametrize(
    ("profile", "address", "is_admitted"),
    [
        ("auto", "10.1.2.3", True),
        ("auto", "169.254.7.7", False),
        ("auto", "::ffff:169.254.7.7", False),
        ("strict", "10.1.2.3", False),
        ("strict", "fd00::7", False),
        ("strict", "10.9.9.9", True),
    ],
)
def test_where_a_listed_name_may_lead(monkeypatch, profile, address, is_admitted):
    async def resolve(host, port):
        return [address]

    monkeypatch.setattr(egress, "resolve", resolve)
    listed, denied = ["listed.test", "10.9.9.9"], []
    access = Access(allowed_hosts=listed, allowed_egress=listed)
    plan = SimpleNamespace(access=access, launch=SimpleNamespace(endpoints=[], driver="command"))
    progress = SimpleNamespace(
        job=SimpleNamespace(sandbox=profile, agent="any", permission_level="edit"),
        denied=lambda *said: denied.append(said),
    )
    admission = egress.Egress(plan, progress, set(), None).admit(Request("listed.test", 443, ""))
    if is_admitted:
        assert asyncio.run(admission) == [address]
    else:
        with pytest.raises(Blocked, match="private address"):
            asyncio.run(admission)
    assert len(denied) == (not is_admitted)


def test_lock_files_name_where_downloads_come_from_and_no_other_link(machine):
    base = machine.commit(
        {
            "api/uv.lock": 'source = { registry = "https://a.test/simple" }\nsdist = { url = "https://b.test/x.tgz" }',
            "requirements-dev.txt": "--extra-index-url https://c.test:8443/simple\n# -i https://comment.test\n",
            "pyproject.toml": '[project.urls]\nHomepage = "https://home.test"\n[tool.app]\nurl = "http://localhost:81"\n'
            '[[tool.uv.index]]\nurl = "https://g.test/simple"\n',
            "package-lock.json": '{"resolved": "http://d.test/x.tgz", "funding": {"url": "https://sponsor.test"}}',
            "yarn.lock": '  resolved "https://e.test/x.tgz#1"\n',
            "Cargo.lock": 'source = "sparse+https://f.test/"\nsource = "registry+https://only-an-id.test/index"\n',
            "README.md": 'url = "https://readme.test"',
        }
    )
    add_commit(project := Project.empty(), Git(machine.repo, environment=machine.env), base)
    hosts = ["a.test:443", "b.test:443", "c.test:8443", "d.test:80", "e.test:443", "f.test:443", "g.test:443"]
    assert (sorted(map(str, project.registries)), project.ecosystems) == (hosts, {"python", "npm", "cargo"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".npmrc", "@own:registry=https://own.test/\n//own.test/:_password=hunter2\n_auth = hunter2\n"),
        (".yarnrc.yml", 'npmRegistryServer: "https://own.test"\nnpmAuthIdent: "me:hunter2"\n'),
        (".config/pip/pip.conf", "[global]\nindex-url = https://hunter2@own.test/\nproxy = http://a:hunter2@p.test\n"),
        (".cargo/config", 'registries.own = { index = "sparse+https://own.test/", token = "hunter2" }\n'),
        (".bundle/config", 'BUNDLE_MIRROR__ALL: "https://own.test"\nBUNDLE_OWN__TEST: "me:hunter2"\n'),
        (".config/mise/config.toml", '[env]\nDB = "hunter2"\n[settings]\nnode.mirror_url = "https://own.test"\n'),
        (".config/go/env", "GOPROXY=https://me:hunter2@own.test,direct\n"),
    ],
)
def test_a_settings_file_keeps_its_registry_and_loses_its_secret(tmp_path, name, text):
    write_files(tmp_path, {name: text})
    settings = PackageSettings({"HOME": str(tmp_path)})
    assert "hunter2" not in settings.files[tmp_path / name]
    assert HostRule("own.test", 443) in settings.registries
    assert HostRule("p.test", 80) not in settings.registries
