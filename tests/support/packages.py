"""Tiny packages, the registries that serve them, and projects that depend on them."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.machine import write_files

_PYTHON_TEST = """import http.server, threading, unittest, urllib.request
import dep

class Test(unittest.TestCase):
    def test_a_server_on_loopback(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.assertEqual(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/").status, 200)
"""
_RUST_TEST = """#[test]
fn a_server_on_loopback() {
    let server = std::net::TcpListener::bind(depx::ADDRESS).unwrap();
    std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
}
"""
# It builds itself, so that no registry need have a build backend.
_BACKEND = """import os, zipfile

def _wheel(folder, files):
    with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
        files["shop-1.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n"
        files["shop-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        for name, text in (files | {"shop-1.dist-info/RECORD": ""}).items():
            wheel.writestr(name, text)
    return "shop-1-py3-none-any.whl"

def build_wheel(folder, *_):
    return _wheel(folder, {"shop/__init__.py": open("src/shop/__init__.py").read()})

def build_editable(folder, *_):
    return _wheel(folder, {"shop.pth": os.path.abspath("src")})
"""
SHOP = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n'
    '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["build"]\n',
    "build/backend.py": _BACKEND,
    "src/shop/__init__.py": "def total():\n    return 3\n",
    ".gitignore": ".venv\n__pycache__\n",
}


def _tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def python_pages(name, index="", files=""):
    """`index` and `files` are the hosts' URLs, for a site that acts as a proxy."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
    file = f"{name}-1.0-py3-none-any.whl"
    link = f'<a href="{files}/{file}#sha256={hashlib.sha256(buffer.getvalue()).hexdigest()}">{file}</a>'
    return {f"{index}/simple/{name}/": link.encode(), f"{files}/{file}": buffer.getvalue()}


def npm_pages(name, files, index=""):
    manifest = {"name": name, "version": "1.0.0"}
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{files}/{name}.tgz"}}}
    return {
        f"{index}/{name}": json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode(),
        f"{files if index else ''}/{name}.tgz": _tarball(
            {"package/package.json": json.dumps(manifest), "package/index.js": ""}
        ),
    }


def cargo_pages(machine, name, files, index=""):
    """The index is a git repository, since the cargo of Debian 12 knows no other kind."""
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
    source = 'pub const ADDRESS: &str = "127.0.0.1:0";'
    crate = _tarball({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": source})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    repo = machine.make_repo(f"index-of-{name}")
    listing = {"config.json": json.dumps({"dl": files}), f"{name[:2]}/{name[2:4]}/{name}": json.dumps(entry)}
    machine.commit(listing, repo)
    machine.git("update-server-info", cwd=repo)
    stored = [path for path in (repo / ".git").rglob("*") if path.is_file()]
    pages = {f"{index}/index/{path.relative_to(repo / '.git')}": path.read_bytes() for path in stored}
    return pages | {f"{files if index else ''}/{name}/1.0.0/download": crate}


def add_uv_project(machine, registry):
    registry.pages |= python_pages("dep")
    project = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["dep"]\n'
    index = f'[[tool.uv.index]]\nurl = "{registry.url}/simple"\ndefault = true\n'
    write_files(machine.repo, {"pyproject.toml": project + index})
    subprocess.run(["uv", "lock", "--quiet", "--no-cache"], cwd=machine.repo, env=machine.env, check=True)
    machine.commit({"test_it.py": _PYTHON_TEST})


def npm_project(registry):
    registry.pages |= npm_pages("dep", registry.url)
    root = {"name": "p", "dependencies": {"dep": "1.0.0"}}
    packages = {"": root, "node_modules/dep": {"version": "1.0.0", "resolved": f"{registry.url}/dep.tgz"}}
    return {
        "package.json": json.dumps({**root, "scripts": {"test": "node -e \"require('dep')\""}}),
        "package-lock.json": json.dumps({"name": "p", "lockfileVersion": 3, "packages": packages}),
        ".npmrc": "audit=false\nupdate-notifier=false\nfetch-retries=0\n",
    }


def add_cargo_project(machine, registry):
    registry.pages |= cargo_pages(machine, "depx", registry.url)
    files = {
        "Cargo.toml": '[package]\nname = "p"\nversion = "1.0.0"\nedition = "2021"\n'
        '[dependencies]\ndepx = { version = "1", registry = "own" }\n',
        ".cargo/config.toml": f'registries.own.index = "{registry.url}/index"\nnet.git-fetch-with-cli = true\n',
        "src/lib.rs": _RUST_TEST,
    }
    write_files(machine.repo, files)
    environment = {**machine.env, "CARGO_HOME": str(machine.folder / "cargo-for-locking")}
    subprocess.run(["cargo", "generate-lockfile", "--quiet"], cwd=machine.repo, env=environment, check=True)
    machine.commit({".gitignore": "target\n"})


def install_rust(machine):
    """As rustup does it, with shims in the user's HOME, if this machine has rustup. Else its own cargo serves."""
    if not shutil.which("cargo"):
        pytest.skip("cargo is not installed")
    folder = Path(shutil.which("cargo")).parent
    if rustup := shutil.which("rustup"):
        toolchain = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True)
        folder, toolchains = machine.user_home / ".cargo/bin", machine.user_home / ".rustup/toolchains"
        write_files(toolchains.parent, {"settings.toml": 'version = "12"\ndefault_toolchain = "linked"\n'})
        toolchains.mkdir()
        (toolchains / "linked").symlink_to(toolchain.stdout.strip())
        folder.mkdir(parents=True)
        shutil.copy(rustup, folder / "rustup")
        for shim in ("cargo", "rustc", "rustdoc"):
            (folder / shim).symlink_to("rustup")
    machine.env["PATH"] = f"{folder}{os.pathsep}{machine.env['PATH']}"
