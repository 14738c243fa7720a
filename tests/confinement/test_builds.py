"""Real package managers under auto, with nothing set in config.toml."""

from pathlib import Path

from tests.support.capabilities import any_driver, any_quick_agent
from tests.support.machine import write_files
from tests.support.packages import (
    add_cargo_project,
    add_uv_project,
    cargo_pages,
    install_rust,
    npm_pages,
    npm_project,
    python_pages,
)
from tests.support.programs import need
from tests.support.shell import fetch, output_of, prompt_for, recorded, run_commands

NPM_INSTALL = "npm install --no-audit --no-update-notifier --fetch-retries 0"
SHOW_CACHE = 'echo "cache: $(dirname "$UV_CACHE_DIR")"'


def cache_of(job):
    return Path(output_of(job).rpartition("cache: ")[2].strip())


@any_driver
def test_uv_npm_and_cargo_install_what_is_locked_and_run_the_tests(machine, any_agent, new_site):
    need("uv", "npm", "cc")
    install_rust(machine)
    registries = [new_site() for _ in range(3)]
    add_uv_project(machine, registries[0])
    machine.commit(npm_project(registries[1]))
    add_cargo_project(machine, registries[2])
    job = run_commands(
        machine,
        any_agent,
        "uv run --locked python -m unittest && echo uv passed",
        "npm ci && npm test && echo npm passed",
        "cargo test --locked --lib && echo cargo passed",
        SHOW_CACHE,
    )
    output = output_of(job)
    assert {"uv passed", "npm passed", "cargo passed"} <= set(output.splitlines()), output
    assert "Ran 1 test" in output
    assert "1 passed" in output
    assert job["denied"] == []
    assert machine.changed_files(job) == ["output.txt"]
    assert cache_of(job).parent == machine.home.caches
    for filled in ("uv/wheels*", "npm/_cacache", "cargo/registry"):
        assert list(cache_of(job).glob(filled)), filled
    for users_own in (".cache/uv", ".npm", ".cargo/registry"):
        assert not (machine.user_home / users_own).exists()


def test_jobs_of_one_repository_share_a_cache_that_others_cannot_see(machine):
    first = run_commands(machine, "confined", 'echo kept > "$UV_CACHE_DIR"', SHOW_CACHE)
    look = f"cat {cache_of(first)}/uv"
    assert output_of(run_commands(machine, "confined", look)) == "kept\n"
    other = run_commands(machine, "confined", look, SHOW_CACHE, cwd=machine.make_repo("other"))
    assert "kept" not in output_of(other)
    assert cache_of(other) != cache_of(first)


@any_quick_agent
def test_the_users_registries_carry_over_and_their_tokens_do_not(machine, any_agent, new_site, upstream):
    need("uv", "npm")
    npm = new_site()
    npm.pages |= npm_pages("dep", npm.url)
    upstream.pages |= python_pages("dep", "http://python.test", "http://python.test")
    settings = {
        ".npmrc": f"registry={npm.url}\n//{npm.address}/:_authToken=hunter2\n",
        ".config/uv/uv.toml": 'index-url = "http://me:hunter2@python.test/simple"\n',
        ".cargo/config.toml": '[registries.own]\nindex = "sparse+http://cargo.test/"\ntoken = "hunter2"\n',
        ".cargo/credentials.toml": '[registries.own]\ntoken = "hunter2"\n',
    }
    write_files(machine.user_home, settings)
    machine.commit({"package.json": "{}"})
    job = run_commands(
        machine,
        any_agent,
        f"{NPM_INSTALL} dep && echo npm passed",
        'uv pip install --target "$TMPDIR/out" dep && echo uv passed',
        f'cd; cat {" ".join(settings)} "$CARGO_HOME/config.toml"; env',
    )
    output = output_of(job)
    assert {"npm passed", "uv passed"} <= set(output.splitlines()), output
    assert output.count("cargo.test") == 2
    assert "hunter2" not in output + str(npm.visits)
    assert "proxy-password" not in output


def test_a_private_registry_gets_the_token_that_is_passed_on_purpose(machine, new_site):
    need("npm")
    npm = new_site()
    npm.pages |= npm_pages("dep", npm.url)
    write_files(machine.folder, {"npmrc": f"registry={npm.url}\n//{npm.address}/:_authToken=${{NPM_TOKEN}}\n"})
    machine.commit({"package.json": "{}"})
    variables = {"NPM_TOKEN": "on-purpose", "NPM_CONFIG_USERCONFIG": f"{machine.folder}/npmrc"}
    job = run_commands(machine, "confined", f"{NPM_INSTALL} dep", options=["--env", "NPM_TOKEN"], env=variables)
    assert {visit.headers["authorization"] for visit in npm.visits} == {"Bearer on-purpose"}, output_of(job)


def test_the_hosts_that_serve_a_registrys_files_are_found_at_run_time(machine, upstream):
    need("uv", "npm")
    install_rust(machine)
    for name in ("six", "dep"):
        upstream.pages |= python_pages(name, "http://python.test", "http://python-files.test")
    for name in ("ms", "dep"):
        upstream.pages |= npm_pages(name, "http://npm-files.test", "http://npm.test")
    upstream.pages |= cargo_pages(machine, "cfg-if", "http://cargo-files.test", "http://cargo.test")
    mirror = 'source.crates-io.replace-with = "mirror"\nsource.mirror.registry = "http://cargo.test/index"\n'
    settings = {
        ".config/uv/uv.toml": 'index-url = "http://python.test/simple"\n',
        ".npmrc": "registry=http://npm.test\n",
        ".cargo/config.toml": mirror + "net.git-fetch-with-cli = true\n",
    }
    write_files(machine.user_home, settings)
    crate = '[package]\nname = "p"\nversion = "1.0.0"\n[dependencies]\ncfg-if = "1"\n'
    machine.commit({"requirements.txt": "dep\n", "package.json": "{}", "Cargo.toml": crate, "src/lib.rs": ""})
    commands = (
        'uv pip install --target "$TMPDIR/out" -r requirements.txt && echo uv passed',
        f"{NPM_INSTALL} dep && echo npm passed",
        "cargo fetch && echo cargo passed",
        fetch("http://elsewhere.test/"),
    )
    job = run_commands(machine, "confined", *commands)
    assert {"uv passed", "npm passed", "cargo passed"} <= set(output_of(job).splitlines()), output_of(job)
    assert ["elsewhere.test:80" in line for line in job["denied"]] == [True]

    machine.commit({".coding-jobs.toml": 'setup = ""'})
    upstream.visits.clear()
    run_commands(machine, "confined", fetch("http://python-files.test/"))
    assert upstream.targets == ["http://python-files.test/"], "what was found is remembered"


def test_an_agents_edit_to_a_lock_file_opens_nothing(machine, new_site):
    locked, other = new_site(), new_site()
    machine.commit({"Gemfile.lock": f"GEM\n  remote: {locked.url}/\n"})
    first = run_commands(machine, "confined", f"echo '  remote: {other.url}/' >> Gemfile.lock", fetch(other.url))
    assert other.url in machine.committed(first, "Gemfile.lock")
    machine.resume(first["id"], prompt_for(machine, "confined", *(recorded(fetch(s.url)) for s in (locked, other))))
    assert (locked.targets, other.targets) == (["/"], [])
