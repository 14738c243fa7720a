"""Known secrets stay out of all that is stored about a job."""

import asyncio
import json
import random
from urllib.parse import quote

import pytest

from coding_jobs.testing import Fail, Run
from coding_jobs.text import one_line, shorten
from coding_jobs_worker.agent_process import read_text
from coding_jobs_worker.included_secrets import secrets_in
from coding_jobs_worker.redaction import Redactor
from tests.support.capabilities import each_driver
from tests.support.machine import write_files

KEY = "tok-Q7ZK4W9XJ2V8B5N3M6HD"
AWKWARD = 'pä"ss\\wo/rd 42'
LOGINS = {
    "claude-code": (".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "TOKEN"}}),
    "codex": (".codex/auth.json", {"tokens": {"refresh_token": "TOKEN"}}),
    "gemini": (".gemini/oauth_creds.json", {"access_token": "TOKEN"}),
}


class Reads:
    def __init__(self, content, cuts):
        self._chunks = (content[start:end] for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True))

    async def read(self, most):
        return next(self._chunks, b"")


def test_however_output_is_split_into_reads_every_secret_is_redacted():
    chance = random.Random(7)
    secrets = [KEY, KEY[:10], AWKWARD, "AB\nCD\nEF", "ÄÖÜ€€€ẞ"]
    spellings = [*secrets, *(json.dumps(each)[1:-1] for each in secrets), quote(AWKWARD, safe="")]
    redact = Redactor(secrets)

    async def check():
        for _ in range(300):
            text, expected, cuts = "", "", set()
            for _ in range(chance.randint(1, 5)):
                filler = chance.choice(["", " ", "\n", "line\nline ", "x" * chance.randint(15_970, 16_010)])
                secret, start = chance.choice(spellings), len((text + filler).encode())
                cuts |= {start + chance.randrange(1, len(secret.encode())) for _ in range(chance.randint(0, 3))}
                text, expected = f"{text}{filler}{secret};", f"{expected}{filler}[redacted];"
            assert "".join([each async for each in read_text(Reads(text.encode(), sorted(cuts)), redact)]) == expected

    asyncio.run(check())


def test_a_key_that_something_else_has_cut_leaves_no_more_than_seven_characters_on_a_side():
    redact = Redactor([KEY])
    for cut in range(1, len(KEY)):
        head, tail = KEY[:cut], KEY[cut:]
        cut_by_others = [f"a {head}\n{tail} b", f"a {head}... [cut] ...{tail} b", f"a {head}", f"{tail} b"]
        for text in [*cut_by_others, one_line(f"a {KEY} b", cut + 3), shorten(f"{KEY} and {KEY}", 2 * cut)]:
            assert KEY[:8] not in redact(text)
            assert KEY[-8:] not in redact(text)


@pytest.mark.parametrize(
    ("secrets", "text", "expected"),
    [
        (["abcdefgh", "efghijkl"], "-abcdefghijkl-", "-[redacted]-"),
        ([KEY], f"{KEY[:3]}\x1b[01;31m\x1b[K{KEY[3:6]}\x1b[m{KEY[6:]}!", "[redacted]!"),
        ([KEY], "\x1b[31mred\x1b[m", "\x1b[31mred\x1b[m"),
        ([AWKWARD], json.dumps(json.dumps(AWKWARD)), r'"\"[redacted]\""'),
        ([AWKWARD], json.dumps(AWKWARD, ensure_ascii=False).replace("/", "\\/"), '"[redacted]"'),
        (["this&that"], r'"this\u0026that"', '"[redacted]"'),
        ([f"X-Api-Key: {KEY}", "Bearer other-value-12"], f"({KEY}, other-value-12)", "([redacted], [redacted])"),
        (["/home/someone/project/lib", "true"], "true in /home/someone/project", "true in /home/someone/project"),
    ],
)
def test_spellings(secrets, text, expected):
    assert Redactor(secrets)(text) == expected


def test_the_secrets_of_included_files(tmp_path):
    write_files(tmp_path, {".env": 'PASSWORD="two words"\nNAME=plain\n//host/:_authToken=from-npm\ndb.secret: yaml\n'})
    assert secrets_in([tmp_path / ".env"]) == ["two words", "from-npm", "yaml"]


def stored(machine):
    """Redis's own file is among these."""
    return b"".join(path.read_bytes() for path in machine.home.state.rglob("*") if path.is_file())


def test_setup_verify_output_and_notices_hold_no_secret(machine):
    dribble = 'printf %.9s "$KEY"; sleep 0.05; echo "${KEY#?????????}"'
    machine.commit({".coding-jobs.toml": f"setup = '{dribble}'\nverify = '{dribble} >&2'\n"})
    (schema := machine.folder / "schema.json").write_text('{"type": "object"}')
    escaped = """printf '{"\\\\u0074%s": ["\\\\u0074%s"]}' "${KEY#t}" "${KEY#t}" """
    variables = {"KEY": KEY, "CODING_JOBS_ORIGIN": "redaction"}
    job = machine.run(escaped, "--env", "KEY", "--output-schema", schema, "--name", f"use {KEY}", env=variables)
    assert job["output"] == json.loads(job["result"]) == {"[redacted]": ["[redacted]"]}
    assert machine.log(job["id"]).splitlines().count("[redacted]") == 2
    (notice,) = machine.api.notices("redaction")
    assert notice["summary"].startswith("use [redacted] — ")


@each_driver
def test_no_driver_lets_a_cut_secret_or_a_refreshed_login_through(machine, model, agent):
    secret, token = f"cut-{agent}-R8YL5T0PC3G9", f"new-{agent}-B5N3M6HD"
    name, login = LOGINS[agent]

    def refresh(request):
        write_files(machine.user_home, {name: json.dumps(login).replace("TOKEN", token)})

    model.intercept = refresh
    said = "".join(f"{'x' * 99} " for _ in range(9)) + f"{secret} " * 20  # an error is cut at 1,000 characters
    long_output = Run('for i in $(seq 200); do printf "%s;" "$SECRET"; done')
    model.script(long_output, Run(f"echo is {token}"), Fail(400, {"message": said}))
    job = machine.run("Look", "--env", "SECRET", agent=agent, env={"SECRET": secret}, status="failed")
    assert "[redacted] [redacted]" in job["error"]
    assert "is [redacted]" in machine.log(job["id"]).splitlines()
    everything = stored(machine)
    for part in (secret[:9], secret[-6:], token):
        assert part.encode() not in everything
