"""`secret set`, and `${secret:NAME}` in config.toml."""

import base64
import subprocess

from standardwebhooks import Webhook

from coding_jobs.testing import Run, Say
from tests.support.machine import write_files
from tests.support.programs import need
from tests.support.receiver import Receiver
from tests.support.shell import skill

SIGNING_KEY = base64.b64encode(b"a key for the webhook").decode()


def files_with(text, *folders):
    return subprocess.run(
        ["grep", "-rlsF", "-D", "skip", "-e", text, *folders], capture_output=True, text=True
    ).stdout.split()


def test_on_one_machine_a_secret_serves_as_key_variable_and_channel_and_is_nowhere_in_clear(machine, model):
    need("claude", "bwrap")
    with Receiver() as receiver:
        machine.configure(
            'agents.claude-code.api_key = "${secret:vendor}"\n'
            f'agents.claude-code.extra_env.ANTHROPIC_BASE_URL = "{model.url}"\n'
            'agents.sh.extra_env.WORD = "<${secret:vendor}>"\n'
            f'notify.ci.webhook = "{receiver.url}/hook"\nnotify.ci.secret = "${{secret:hook}}"\n',
            scripted_agents=False,
        )
        assert "secret set vendor" in machine.cli("start", "Go", "--agent", "claude-code", code=1).stderr
        assert "standard input" in machine.cli("secret", "set", "vendor", "sk-in-the-open", code=2).stderr
        assert "empty" in machine.cli("secret", "set", "vendor", input="\n", code=2).stderr
        machine.cli("secret", "set", "Vendor", input="sk-from-the-vault\n")
        machine.api.put_credential("secrets", "hook", {"value": SIGNING_KEY})
        job = machine.run('echo "$WORD"; printf %s "$WORD" | rev', "--notify", "ci")
        assert job["result"].split() == ["[redacted]", "<sk-from-the-vault>"[::-1]]
        (post,) = receiver.wait_for("/hook")
    assert Webhook(SIGNING_KEY).verify(post.body, post.headers)["data"]["job_id"] == job["id"]
    model.script(Say("Hello"))
    machine.run("Go", agent="claude-code")
    assert {request.headers["x-api-key"] for request in model.requests} == {"sk-from-the-vault"}
    assert files_with("sk-from-the-vault", machine.home.data) == []
    assert files_with("cj:secrets:local", machine.home.data)  # so Redis's own files were among those searched

    listed = machine.json("secret", "list")
    assert [(each["name"], sorted(each)) for each in listed] == [
        (name, ["name", "updated_at"]) for name in ("hook", "Vendor")
    ]
    machine.cli("secret", "remove", "vendor")
    machine.api.remove_credential("secrets", "hook")
    assert "secret list" in machine.cli("secret", "remove", "vendor", code=2).stderr


def test_a_workers_own_config_gets_the_shared_secret_and_never_a_users_of_that_name(team):
    ann, boss = team.user("ann"), team.user("boss", "admin")
    team.configure_worker(
        'agents.tool.command = ["sh"]\nagents.tool.extra_env.WORD = "${secret:word}"\n', "tool", "technical_user"
    )
    for user in (ann, boss):
        user.api.put_credential("secrets", "word", {"value": f"only for {user.user}"})
    assert "secret set word --shared" in ann.cli("start", "true", "--agent", "tool", code=1).stderr
    assert "Only an admin" in ann.cli("secret", "set", "word", "--shared", input="mine now", code=1).stderr
    boss.cli("secret", "set", "word", "--shared", input="for everyone")
    job = boss.run('echo "$WORD"; echo "$WORD" | rev', agent="tool")
    assert job["result"].splitlines() == ["[redacted]", "for everyone"[::-1]]
    members = ann.run('echo "<$WORD>"', agent="tool")
    assert (members["result"], "WORD" in members["warnings"][0]) == ("<>", True)

    asked = {"attempt_token": "", "needs": {"mode": "byo_key", "in_key": ["word"]}}
    assert team.call(boss.token, "POST", f"/jobs/{job['id']}/credentials", asked).status == 409
    assert files_with(team.hub.home.secret("vault-key"), team.box.folder) == []
    assert files_with("for everyone", team.hub.home.data, team.box.home.data) == []


def test_a_members_commands_get_the_plain_part_of_extra_env_and_none_of_the_operators_skills(team):
    need("claude", "bwrap")
    variables = {
        "ANTHROPIC_BASE_URL": team.model.url,
        "DEPLOY_TOKEN": "hunter2",
        "DB": "pg://a:hunter2@db",
        "MODE": "plain",
    }
    lines = "".join(f'agents.claude-code.extra_env.{name} = "{value}"\n' for name, value in variables.items())
    team.configure_worker(f'{lines}agents.claude-code.api_key = "any"\n', "claude-code", "technical_user", False)
    write_files(team.box.user_home, {".claude/skills/own/SKILL.md": skill("own", "x")})
    team.model.script(Run("echo $MODE; cat /proc/[0-9]*/environ 2>/dev/null | grep -ac 'hunte[r]'; true"))
    ann = team.user("ann")
    assert "plain\n0" in ann.log(ann.run("Go", agent="claude-code")["id"])
    assert "about-own" not in team.model.requests[-1].text
