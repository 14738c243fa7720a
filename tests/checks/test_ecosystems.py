"""Real builds in a confined job, with no settings: installed by themselves, and from the user's caches."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.machine import write_files
from tests.support.packages import add_cargo_project, add_uv_project, install_rust, npm_project, python_pages
from tests.support.programs import need

DEBIANS_MAVEN = Path("/usr/share/maven-repo")
JAVA = {
    "src/main/java/Shop.java": "class Shop { static int total() { return 3; } }\n",
    "src/test/java/ShopTest.java": "public class ShopTest {\n"
    "  @org.junit.Test public void total() { org.junit.Assert.assertEquals(3, Shop.total()); }\n}\n",
    ".gitignore": "target\nbuild\n.gradle\n",
}


class Folder(dict):
    """The pages of a site, from files."""

    def __init__(self, folder, prefix):
        self._folder, self._prefix = folder, prefix

    def get(self, name):
        path = self._folder / name.removeprefix(self._prefix).lstrip("/")
        return path.read_bytes() if name.startswith(self._prefix) and path.is_file() else None


def at_terminal(machine, command, cwd=None):
    done = subprocess.run(command, shell=True, cwd=cwd or machine.repo, env=machine.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def verified(machine, check, change="touch new"):
    job = machine.run(change, "--verify", check, "--fix-rounds", "0", agent="confined")
    assert (job["warnings"], job["denied"], job["left_out"]) == ([], [], []), machine.log(job["id"])
    return job


def behind_proxy(machine, site):
    machine.env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], site.url)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_pipenv(machine, registry):
    need("pipenv")
    registry.pages |= python_pages("dep")
    source = f'[[source]]\nurl = "{registry.url}/simple"\nverify_ssl = false\nname = "own"\n'
    write_files(machine.repo, {"Pipfile": f'{source}[dev-packages]\ndep = "*"\n'})
    at_terminal(machine, "pipenv lock")
    machine.commit({".gitignore": ".venv\n"})
    assert machine.changed_files(verified(machine, "python -c 'import dep'")) == ["new"]


def test_requirements_from_the_users_cache_of_pip(machine, registry):
    registry.pages |= python_pages("dep")
    settings = f"[global]\nindex-url = {registry.url}/simple\ntrusted-host = {registry.address}\n"
    write_files(machine.user_home, {".config/pip/pip.conf": settings})
    machine.commit({"requirements.txt": "dep\n"})
    at_terminal(machine, f"pip install --target {machine.folder}/out dep")
    registry.visits.clear()
    verified(machine, "python -c 'import dep'")
    assert set(registry.targets) == {"/simple/dep/"}


def test_bundler(machine, registry):
    need("bundle", "gem")
    spec = 'Gem::Specification.new("dep", "1.0") { |s| s.summary = "a"; s.authors = ["a"]; s.files = ["lib/dep.rb"] }'
    write_files(built := machine.folder / "gem", {"dep.gemspec": spec, "lib/dep.rb": "DEP = 1\n"})
    at_terminal(machine, "mkdir gems; gem build dep.gemspec --output gems/dep-1.0.gem; gem generate_index", built)
    registry.pages = Folder(built, "http://gems.test")
    behind_proxy(machine, registry)
    lock = "GEM\n  remote: http://gems.test/\n  specs:\n    dep (1.0)\n\nPLATFORMS\n  ruby\n\nDEPENDENCIES\n  dep\n"
    machine.commit({"Gemfile": 'source "http://gems.test"\ngem "dep"\n', "Gemfile.lock": lock})
    job = machine.run("touch new", "--verify", "bundle exec ruby -e 'require \"dep\"; DEP'", agent="confined")
    assert (job["warnings"], job["denied"], machine.changed_files(job)) == ([], [], ["new"])


def test_composer_also_from_the_users_cache(machine, registry):
    need("composer")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as package:
        package.writestr("dep/dep.php", "<?php const DEP = 1;")
    dist = {"type": "zip", "url": f"{registry.url}/dep.zip"}
    listed = {"name": "a/dep", "version": "1.0.0", "dist": dist, "autoload": {"files": ["dep.php"]}}
    registry.pages["/dep.zip"] = archive.getvalue()
    repositories = [{"type": "package", "package": listed}, {"packagist": False}]
    project = {"require": {"a/dep": "1.0.0"}, "repositories": repositories, "config": {"secure-http": False}}
    write_files(machine.repo, {"composer.json": json.dumps(project)})
    at_terminal(machine, "composer update --no-interaction --no-audit")
    machine.commit({".gitignore": "vendor\n"})
    registry.pages.clear()
    verified(machine, "php -r 'require \"vendor/autoload.php\"; echo DEP;'")


def debians(artifact):
    return max(path.name for path in (DEBIANS_MAVEN / artifact).glob("*.*.*"))


def test_maven_by_the_users_mirror_and_from_their_repository(machine, registry):
    need("mvn")
    names = [f"maven-{name}-plugin" for name in ("resources", "compiler", "surefire")]
    if not (DEBIANS_MAVEN / "org/apache/maven/plugins" / names[-1]).is_dir():
        pytest.skip("Debian's plugins for Maven are not installed")
    versions = {name: debians(f"org/apache/maven/plugins/{name}") for name in names}
    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{versions[name]}</version></plugin>" for name in names
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>shop</artifactId>
<version>1</version><properties><maven.compiler.release>11</maven.compiler.release></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies><build><plugins>{plugins}</plugins></build></project>"""
    settings = """<settings xmlns="urn:maven"><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf>
<url>http://maven.test/</url></mirror></mirrors>
<servers><server><id>own</id><username>me</username><password>hunter2</password></server></servers>
<profiles><profile><id>a</id><properties><db.pwd>hunter2</db.pwd></properties></profile></profiles></settings>"""
    registry.pages = Folder(DEBIANS_MAVEN, "http://maven.test")
    behind_proxy(machine, registry)
    write_files(machine.user_home, {".m2/settings.xml": settings, ".m2/repository/a.lastUpdated": "//me:hunter2@a"})
    junit = {f".m2/repository/junit/junit/4.x/{file.name}": file for file in DEBIANS_MAVEN.glob("junit/junit/4.x/*")}
    write_files(machine.user_home, {name: file.read_bytes() for name, file in junit.items()})
    machine.commit(JAVA | {"pom.xml": pom})
    job = verified(machine, 'mvn -B -ntp test; test -z "$(grep -r hunter2 ~/.m2)"')
    assert "Tests run: 1, Failures: 0" in machine.log(job["id"])
    assert registry.visits and not [target for target in registry.targets if "/junit/junit/4.x/" in target]


def test_gradle(machine, registry):
    if not (gradle := shutil.which("gradle")):
        pytest.skip("gradle is not installed")
    machine.env["PATH"] += f"{os.pathsep}{Path(gradle).parent}"
    registry.pages = Folder(DEBIANS_MAVEN, "http://maven.test")
    behind_proxy(machine, registry)
    build = """plugins { id 'java' }
repositories { maven { url = 'http://maven.test/'; allowInsecureProtocol = true } }
dependencies { testImplementation 'junit:junit:4.x' }"""
    machine.commit(JAVA | {"build.gradle": build})
    job = machine.run("ls build/classes/java/test", agent="confined")
    assert (job["result"], job["warnings"], job["denied"]) == ("ShopTest.class", [], []), machine.log(job["id"])


def test_the_first_job_downloads_nothing_that_the_user_has_and_cannot_change_that(machine, registry):
    need("uv", "npm")
    install_rust(machine)
    add_uv_project(machine, registry)
    add_cargo_project(machine, registry)
    files = npm_project(registry)
    digest = base64.b64encode(hashlib.sha512(registry.pages["/dep.tgz"]).digest()).decode()
    files["package-lock.json"] = files["package-lock.json"].replace(
        '"resolved"', f'"integrity": "sha512-{digest}", "resolved"'
    )
    machine.commit(files | {".gitignore": "node_modules\n.venv\n"})
    registry.pages |= python_pages("private")
    with_login = registry.url.replace("//", "//me:hunter2@")
    at_terminal(
        machine, f"uv pip install --no-config --target {machine.folder}/out --index-url {with_login}/simple private"
    )
    at_terminal(machine, "uv sync --frozen && npm ci && cargo fetch --locked")
    write_files(machine.user_home, {".cargo/credentials.toml": 'token = "hunter2"'})
    before = [contents(machine.user_home / name) for name in (".cache", ".npm", ".cargo/registry")]
    registry.visits.clear()

    spoil = 'for file in $(find -L ~/.cache ~/.npm ~/.cargo/[rc]* "$UV_CACHE_DIR/.." -type f);'
    spoil += " do grep -l hunter2 $file; echo >> $file; done 2>/dev/null; true"
    job = machine.run(f"python -c 'import dep' && npm test >/dev/null && {spoil}", agent="confined")
    assert (job["warnings"], job["result"]) == ([], None), machine.log(job["id"])
    assert [target for target in registry.targets if not target.startswith("/index/")] == []
    assert before == [contents(machine.user_home / name) for name in (".cache", ".npm", ".cargo/registry")]
    machine.commit({".coding-jobs.toml": 'setup = ""'})
    assert not machine.run("find ~/.npm ~/.cache -type f || true", "--sandbox", "strict", agent="confined")["result"]


def test_a_cache_that_the_user_has_cleaned_is_filled_again(machine, registry):
    install_rust(machine)
    add_cargo_project(machine, registry)
    at_terminal(machine, "cargo fetch --locked")
    assert not machine.run("true", agent="confined")["warnings"]
    shutil.rmtree(machine.user_home / ".cargo/registry")
    assert not machine.run("true", agent="confined")["warnings"]
