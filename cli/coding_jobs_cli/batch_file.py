"""Reading a batch: YAML, JSON, JSON Lines, a Markdown list, or one prompt a line."""

import json
import re
from pathlib import Path

from coding_jobs.api import Json
from coding_jobs.errors import BadInput
from coding_jobs.sources import RESOLVED_OPTIONS
from coding_jobs.spec import MAX_BATCH, BatchEntry
from coding_jobs.text import fix_for_line, one_line
from coding_jobs.validation import did_you_mean
lazy from coding_jobs_cli.batch_markdown import read_markdown
lazy from coding_jobs_cli.batch_yaml import read_yaml

_OPTIONS = {*BatchEntry.model_fields, *RESOLVED_OPTIONS} - {"submitter"}
_LISTS = ("after", "env", "root", "notify")
_MARKDOWN_LINE = re.compile(r"([-*+]|\d+[.)])\s")
_STARTS_AS_MARKDOWN = re.compile(rf".*:$|{_MARKDOWN_LINE.pattern}")
_HEADING = re.compile(r"##+\s|(===+|---+)$")
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def _lower_keys(mapping: dict[object, object]) -> Json:
    return {str(key).strip().lower().replace("-", "_"): value for key, value in mapping.items()}


def _json(text: str, number: int, name: str) -> object:
    """`number` is that of the text's first line."""

    def each_key_once(pairs: list[tuple[str, object]]) -> Json:
        if len(mapping := dict(pairs)) < len(pairs):
            raise BadInput(f"An object at or after line {number} of {name} has a key twice; remove one.")
        return mapping

    try:
        return json.loads(text, object_pairs_hook=each_key_once)
    except json.JSONDecodeError as error:
        place, fix = f"Line {number + error.lineno - 1} of {name}", fix_for_line(text, error.lineno, "fix it")
        raise BadInput(f"{place} is not valid JSON ({error.msg}, column {error.colno}); {fix}.") from None


def _document(text: str, ending: str, name: str) -> object:
    """The file's ending decides the form. Without a known one, its first line does."""
    numbered = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    lines = [(number, line) for number, line in numbered if line and line.split()[0] != "#"]
    if not lines:
        return []
    first = lines[0][1]
    looks_like_yaml = first.startswith(("- prompt:", "- id:", "- name:", "- {"))
    if ending in (".md", ".markdown") and not looks_like_yaml and first != "jobs:":
        return read_markdown(text, name)
    if ending in (".yaml", ".yml") or first in ("---", "jobs:") or first.startswith("defaults:"):
        return read_yaml(text, name)
    if first == "{" or (ending in (".json", ".jsonl", ".ndjson") and first.startswith("[")):
        return _json(text, 1, name)
    if ending in (".json", ".jsonl", ".ndjson") or first.startswith("{"):
        return [_json(line, number, name) for number, line in lines]
    # Whatever is left would start a job for each of its lines.
    if looks_like_yaml:
        raise BadInput(f"{name} looks like YAML rather than one prompt a line; name it *.yaml, or start it with ---.")
    if ending in (".csv", ".tsv", ".toml"):
        raise BadInput(f"A batch cannot be a {ending} file; write it as YAML, JSON Lines or one prompt a line.")
    has_heading = any(_HEADING.match(line) for _, line in lines)
    if any(_MARKDOWN_LINE.match(line) for _, line in lines) and (has_heading or _STARTS_AS_MARKDOWN.match(first)):
        return read_markdown(text, name)
    if fence := next((number for number, line in lines if line.startswith("```")), None):
        raise BadInput(f"Line {fence} of {name} is not a prompt; remove the ``` lines.")
    return [line for _, line in lines]


def _options(entry: object, place: str) -> Json:
    if not isinstance(entry, str | dict):
        raise BadInput(f"{place} is neither a prompt nor a set of options; fix it.")
    given: Json = {"prompt": entry} if isinstance(entry, str) else _lower_keys(entry)
    if (unknown := next((name for name in given if name not in _OPTIONS), None)) is not None:
        close = did_you_mean(unknown, _OPTIONS)
        fix = "fix it" if close else "remove it, or put quotes around a prompt with a colon or comma in it"
        raise BadInput(f"{place}: {one_line(unknown, 60)} is not a known setting{close}; {fix}.")
    job = {name: value for name, value in given.items() if value is not None}
    if isinstance(job.get("root"), dict):
        job["root"] = [f"{name}={path}" for name, path in job["root"].items()]
    for name in job.keys() & _LISTS:
        items = job[name] if isinstance(job[name], list) else [job[name]]
        job[name] = [str(item) for item in items if item not in ("", None)]
    if isinstance(job.get("agent"), list):
        job["agent"] = list(map(str, job["agent"]))
    if "id" in job:
        job["id"] = str(job["id"])
    if "dirty" in job:
        job["dirty"] = _TRUTH.get(str(job["dirty"]).lower())
        if job["dirty"] is None:
            raise BadInput(f"{place}: dirty must be true or false.")
    return job


def parse_batch(text: str, path: Path) -> list[Json]:
    name = "the batch" if path == Path("-") else str(path)
    entries, defaults = _document(text, path.suffix.lower(), name), Json()
    if isinstance(entries, dict) and (parts := _lower_keys(entries)).keys() <= {"jobs", "defaults"}:
        entries, defaults = parts.get("jobs"), parts.get("defaults") or {}
    if not isinstance(entries, list) or not isinstance(defaults, dict):
        raise BadInput(f"{name} must be a list of jobs, or have `jobs` and perhaps `defaults`; rewrite it so.")
    if not entries or len(entries) > MAX_BATCH:
        raise BadInput(f"{name} has {len(entries):,} jobs; give from 1 to {MAX_BATCH:,}.")
    shared = _options(defaults, "The batch's defaults")
    return [shared | _options(entry, f"Job {number} of the batch") for number, entry in enumerate(entries, 1)]
