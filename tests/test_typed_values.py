"""Values as people type or paste them."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from coding_jobs.durations import format_duration, parse_duration
from coding_jobs.errors import BadInput
from coding_jobs.settings import parse_settings
from coding_jobs_cli.main import build_app


def test_durations():
    typed = {"90": 90, "1.5H": 5400, "1h30m": 5400, " 15 min ": 900, "2 days": 172_800, format_duration(3900): 3900}
    assert {text: parse_duration(text) for text in typed} == typed
    assert [format_duration(seconds) for seconds in (0.94, 0.96)] == ["0.9s", "1s"]
    for text in ("", "h", "1h30", "5ms", "1 month", "-1"):
        with pytest.raises(BadInput, match="not a duration"):
            parse_duration(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('setup = "uv\xa0sync"', "setup: it has a no-break space"),
        ('\nagent =\xa0"codex"\n', "replace its no-break spaces"),
        ("agent = \u201ccodex\u201d\n", "replace its curly quotes"),
        ("```toml\n", "remove the ``` lines"),
        ("timeout = 15m\n", "durations go in quotes"),
        ('agent = ""', "agent is empty"),
        ('allowed_hosts = "example.com"', "allowed_hosts must be a list"),
        ('min_free_bytes = "4GB"', "min_free_bytes must be a whole number"),
        ("[agents.codex]\nmax_concurrent = 3", "move max_concurrent above the first"),
    ],
)
def test_a_slip_in_a_settings_file_gets_its_cause(text, words):
    with pytest.raises(BadInput, match=words):
        parse_settings(text, Path("config.toml"))


def test_help_shows_no_value_after_a_flag():
    shown = CliRunner().invoke(build_app("schedule"), ["schedule", "add", "--help"]).output
    assert "--dirty" in shown
    assert "bool" not in shown
