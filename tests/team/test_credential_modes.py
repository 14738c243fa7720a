"""technical_user, byo_key and byo_subscription, with the real CLIs."""

import json
import sys
from types import SimpleNamespace

import pytest

from coding_jobs.testing import Fail, Hold, Run
from coding_jobs.testing.model import MADE_UP_KEY
from tests.support.capabilities import REFRESH_IN_PLACE, can
from tests.support.logins import EXPIRED_LOGINS, NEW_REFRESH_TOKEN, OLD_REFRESH_TOKEN
from tests.support.machine import AGENTS, write_files
from tests.support.programs import need
from tests.support.sites import Site
from tests.support.waiting import until
from tests.team.conftest import Team
from tests.team.test_secrets import files_with


def keys_in(request):
    """Whatever in a request is a key, by its `sk-`."""
    words = " ".join([*request.headers.values(), request.text]).split()
    return {word for word in words if word.startswith("sk-")}


def test_each_users_requests_carry_that_users_key_and_no_other(team, agent):
    """The worker still has the operator's key, and the mode is set by turns there and at the dispatcher."""
    mode = f'agents.{agent}.mode = "byo_key"\n'
    if agent in ("claude-code", "opencode"):
        team.configure_worker(mode, agent, "byo_key")
    else:
        team.hub.configure(mode)
    users = ann, bob = team.user("ann"), team.user("bob", "admin")
    ann.api.put_credential("secrets", agent, {"value": f"sk-of-{ann.user}"})
    first = team.start(ann, f"Task of {ann.user}", agent=agent)
    refusal = team.try_to_start(bob, "Go", agent=agent)
    assert refusal.status == 409 and f"`coding-jobs secret set {agent}`" in refusal.text
    bob.api.put_credential("secrets", agent, {"value": f"sk-of-{bob.user}"})
    jobs = [bob.wait(team.start(bob, f"Task of {bob.user}", agent=agent)), ann.wait(first)]
    assert [(job["credential"], job["sandbox"]) for job in jobs] == [("api_key", "auto"), ("api_key", "strict")]
    seen = {
        (user.user, *keys_in(request))
        for request in team.model.requests
        for user in users
        if f"Task of {user.user}" in request.text
    }
    assert seen == {(user.user, f"sk-of-{user.user}") for user in users}
    assert MADE_UP_KEY not in set().union(*map(keys_in, team.model.requests))


def test_a_command_gets_its_users_key_or_token_and_not_the_operators(team):
    ann, show = team.user("ann"), 'echo "$AGENT_CREDENTIAL,$THEIRS,$OPERATORS_KEY" | rev'
    tool = 'agents.tool.command = ["sh"]\nagents.tool.extra_env.OPERATORS_KEY = "the operator\'s"\n'

    def shown():
        return ann.wait(team.start(ann, show, agent="tool"))["result"][::-1].strip()

    team.configure_worker(f'{tool}agents.tool.mode = "byo_key"\n', "tool", "byo_key")
    ann.api.put_credential("secrets", "tool", {"value": "her key"})
    assert shown() == "her key,,"

    team.hub.api.tell_worker("w", "drain", {})
    queued = team.start(ann, show, agent="tool")
    ann.api.remove_credential("secrets", "tool")
    team.hub.api.tell_worker("w", "drain", {"undo": True})
    failed = ann.wait(queued, "failed")
    assert "secret set tool" in failed["error"] and not failed["worktree_path"]

    lines = f'{tool}agents.tool.mode = "byo_subscription"\nagents.tool.extra_env.THEIRS = "${{secret:other}}"\n'
    team.configure_worker(lines, "tool", "byo_subscription")
    team.hub.api.put_credential("secrets", "other", {"value": "the shared one"})
    assert "secret set other`" in team.try_to_start(ann, show, agent="tool").text
    ann.api.put_credential("secrets", "other", {"value": "her other"})
    assert "coding-jobs login tool" in team.try_to_start(ann, show, agent="tool").text
    ann.cli("login", "tool", input="her token\n")
    assert shown() == "her token,her other,"


def test_where_workers_differ_a_job_keeps_to_the_mode_that_it_started_with(playground, model, request):
    team, tool = Team(playground, model), 'agents.tool.command = ["sh"]\n'
    request.addfinalizer(team.close)
    ann, bob = team.user("ann"), team.user("bob")
    ann.api.put_credential("secrets", "tool", {"value": "her key"})
    early = team.start(bob, "true", agent="tool", on="own")  # before any worker has said its mode
    team.worker("own", settings=f'{tool}agents.tool.mode = "byo_key"\n', wait=False)
    team.worker("shared", settings=tool)
    assert "secret set tool" in bob.wait(early, "failed")["error"]
    assert bob.wait(team.start(bob, "true", agent="tool"))["worker"] == "shared"
    assert team.try_to_start(bob, "true", agent="tool", on="own").status == 409
    team.hub.api.tell_worker("own", "scale", {"slots": 0})
    hers = team.start(ann, 'test "$AGENT_CREDENTIAL"', agent="tool")
    assert "runs tool as technical_user" in team.call(ann.token, "POST", f"/jobs/{hers}/move", {"to": "shared"}).text
    team.hub.api.tell_worker("own", "scale", {"slots": 1})
    assert ann.wait(hers)["worker"] == "own"


def test_a_worker_with_no_login_runs_on_tokens_and_one_users_hold_is_no_others(team):
    need(*AGENTS["claude-code"])
    lines = f'agents.claude-code.extra_env.ANTHROPIC_BASE_URL = "{team.model.url}"\n'
    team.configure_worker(
        lines + 'agents.claude-code.extra_env.CLAUDE_CODE_MAX_RETRIES = "0"\n', "claude-code", "technical_user", False
    )
    until(lambda: team.hub.api.workers()[0]["agents"]["claude-code"]["problem"])
    team.hub.configure('agents.claude-code.mode = "byo_subscription"\n')
    ann, bob = team.user("ann"), team.user("bob")
    login = {"accessToken": "sk-expired", "expiresAt": 2**42, "scopes": ["user:inference"]}
    ann.api.put_credential("logins", "claude-code", {"file": {"claudeAiOauth": login}})
    bob.api.put_credential("logins", "claude-code", {"token": "sk-of-bob"})
    failures = {"Bearer sk-expired": Fail(401), "Bearer sk-used-up": Fail(429)}
    team.model.intercept = lambda request: failures.get(request.headers["authorization"])
    held = team.start(ann, "Go", agent="claude-code", submitter={"origin": "chat"})
    (notice,) = until(ann.api.notices)
    assert notice["next_command"] == "coding-jobs login claude-code"
    assert notice["next_command"] in ann.show(held)["waiting_for"]
    ann.cli("login", "claude-code", input="sk-used-up\n")
    until(lambda: "usage limit" in (ann.show(held)["waiting_for"] or ""))
    assert len(ann.api.status()["holds"]) == 1 and bob.api.status()["holds"] == []
    assert bob.wait(team.start(bob, "Go", agent=None))["agent"] == "claude-code"  # though the worker has no login
    assert team.model.requests[-1].headers["authorization"] == "Bearer sk-of-bob"
    assert ann.show(held)["status"] == "queued"
    ann.api.put_credential("logins", "claude-code", {"token": "sk-of-ann"})
    ann.wait(held)
    assert team.model.requests[-1].headers["authorization"] == "Bearer sk-of-ann"


@pytest.fixture
def new_site():
    sites = []
    yield lambda tls=None: sites.append(Site(tls).__enter__()) or sites[-1]
    for site in sites:
        site.__exit__()


def stand_in_for_login(user, agent, path, text):
    """A vendor's sign-in needs a browser and an account, so this program writes what the CLI's login would."""
    program = user.folder / "log-in"
    source = f"""#!{sys.executable}
import os, pathlib
home = pathlib.Path(os.environ["HOME"])
assert not any(path.is_file() for path in home.rglob("*")) and "CODING_JOBS_HOME" not in os.environ
(home / {str(path)!r}).write_text({text!r})
"""
    write_files(user.folder, {program.name: source})
    program.chmod(0o755)
    user.configure(f'agents.{agent}.binary = "{program}"\n')


def test_a_users_login_is_unpacked_for_their_job_alone_and_its_refresh_is_kept(team, agent, new_site):
    need("openssl")
    ann, bob, upstream, lines = team.user("ann"), team.user("bob", "admin"), new_site(), []
    # The worker gets the vendor's addresses, and ann the login that this leaves there.
    box = SimpleNamespace(**vars(team.box) | {"env": {}, "configure": lambda text="", **_: lines.append(text)})
    file, access_token = EXPIRED_LOGINS[agent](box, new_site, upstream)
    stand_in_for_login(ann, agent, file.relative_to(box.user_home), file.read_text())
    file.write_text(operators := file.read_text().replace(OLD_REFRESH_TOKEN, "the operator's"))
    variables = box.env | dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], upstream.url)
    lines += [f"agents.{agent}.extra_env.{name} = {json.dumps(value)}\n" for name, value in variables.items()]
    team.configure_worker(
        "".join([*lines, f'agents.{agent}.mode = "byo_subscription"\n']), agent, "byo_subscription", False
    )

    assert f"`coding-jobs login {agent}`" in team.try_to_start(ann, "Go", agent=agent).text
    ann.cli("login", agent)
    assert files_with(OLD_REFRESH_TOKEN, ann.home.scratch, ann.user_home, team.hub.home.data) == []
    look = f"grep -rsl -e -refresh-toke[n] {team.box.home.sessions} {team.box.home.scratch}; echo looked"
    team.model.script(Run(f"({look}) > found"), hold := Hold())
    job_id = team.start(ann, "Go", agent=agent)
    assert hold.reached.wait(60), ann.log(job_id)
    assert files_with("-refresh-token", team.box.home.sessions / "users" / ann.user)
    assert bob.wait(team.start(bob, look))["result"].strip() == "looked"
    hold.release.set()
    job = ann.wait(job_id)
    assert job["credential"] == "login"
    assert (team.box.home.worktrees / job["worktree_id"] / "found").read_text() == "looked\n"
    assert {request.headers["authorization"] for request in team.model.requests} == {f"Bearer {access_token}"}
    assert file.read_text() == operators
    assert files_with("-refresh-token", team.box.home.sessions / "users") == []
    stored = json.dumps(team.keyring.login(ann.user, agent).login.file)
    assert (NEW_REFRESH_TOKEN if can(agent, REFRESH_IN_PLACE) else OLD_REFRESH_TOKEN) in stored


def test_codex_itself_logs_in_at_a_stand_in_and_the_users_own_folder_stays_as_it_was(team, new_site):
    need("codex")
    ann, vendor = team.user("ann"), new_site()
    pages = {
        "/api/accounts/deviceauth/usercode": {"device_auth_id": "d", "user_code": "ABCD-1234", "interval": "0"},
        "/api/accounts/deviceauth/token": dict.fromkeys(["authorization_code", "code_challenge", "code_verifier"], "x"),
        "/oauth/token": {"id_token": "e30.e30.x", "access_token": "any", "refresh_token": NEW_REFRESH_TOKEN},
    }
    vendor.pages |= {path: json.dumps(page).encode() for path, page in pages.items()}
    done = ann.cli("login", "codex", "--json", "--", "--device-auth", "--experimental_issuer", vendor.url)
    assert "ABCD-1234" in done.stderr and json.loads(done.stdout)["name"] == "codex"
    assert team.keyring.login(ann.user, "codex").login.file["tokens"]["refresh_token"] == NEW_REFRESH_TOKEN
    assert files_with(NEW_REFRESH_TOKEN, ann.folder) == []
    ann.cli("logout", "codex")

    # Such an entry would make OpenCode fetch settings, and run what they name.
    assert "not a login" in ann.cli("login", "opencode", input='{"x": {"type": "wellknown"}}', code=2).stderr
    assert team.call(ann.token, "PUT", "/logins/gemini", {"token": "any"}).status == 422
    assert ann.api.credentials("logins") == []
