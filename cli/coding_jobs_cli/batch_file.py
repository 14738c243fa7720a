"""Reading a batch: YAML, JSON Lines, or one prompt a line."""

import json
from pathlib import Path

from coding_jobs.api import Json
from coding_jobs.errors import BadInput
from coding_jobs.spec import MAX_BATCH

_LISTS = ("after", "env", "root", "notify")


def _yaml_entries(text: str, name: str) -> list[object]:
    import yaml

    try:
        # Every value stays text, so that a prompt such as "no" or a base such as 1234e56 is taken as typed.
        document = yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        written = "".join(text.splitlines()[line - 1 : line])
        fix = "put quotes around a prompt with a colon in it"
        fix = "indent with spaces, not tabs" if "\t" in written else "remove the ``` lines" if "```" in written else fix
        raise BadInput(f"Line {line} of {name} is not valid YAML; {fix}.") from None
    if isinstance(document, dict):
        document = _lower_keys(document)
        defaults, jobs = document.pop("defaults", {}), document.pop("jobs", None)
        if isinstance(jobs, list) and isinstance(defaults, dict) and not document:
            return [
                {**_lower_keys(defaults), **_as_mapping(job)} if isinstance(job, str | dict) else job for job in jobs
            ]
    if not isinstance(document, list):
        raise BadInput(f"{name} must be a list of jobs, or have `jobs` and perhaps `defaults`; rewrite it so.")
    return document


def _lower_keys(mapping: dict[object, object]) -> Json:
    return {str(key).strip().lower().replace("-", "_"): value for key, value in mapping.items()}


def _as_mapping(entry: str | dict[object, object]) -> Json:
    return {"prompt": entry} if isinstance(entry, str) else _lower_keys(entry)


def _json_line(line: str, number: int, name: str) -> object:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        place = f"Line {number + error.lineno - 1} of {name}"
        raise BadInput(f"{place} is not valid JSON ({error.msg}, column {error.colno}); fix it.") from None


def _normalised(entry: object, number: int) -> Json:
    if not isinstance(entry, str | dict):
        raise BadInput(f"Job {number} of the batch is neither a prompt nor a set of options; fix it.")
    job = {name: value for name, value in _as_mapping(entry).items() if value is not None}
    if isinstance(job.get("root"), dict):
        job["root"] = [f"{name}={path}" for name, path in job["root"].items()]
    for name in _LISTS:
        if name in job:
            job[name] = [
                str(item) for item in (job[name] if isinstance(job[name], list) else [job[name]]) if item != ""
            ]
    if isinstance(job.get("agent"), list):
        job["agent"] = list(map(str, job["agent"]))
    if "id" in job:
        job["id"] = str(job["id"])
    if "dirty" in job:
        job["dirty"] = str(job["dirty"]).lower() in ("true", "yes", "on", "1")
    return job


def parse_batch(text: str, path: Path) -> list[Json]:
    """The file's ending decides the form. Without a known one, a first line that starts with { means JSON Lines."""
    name, ending = "the batch" if path == Path("-") else str(path), path.suffix.lower()
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    entries: list[object]
    if not lines:
        entries = []
    elif ending in (".yaml", ".yml") or lines[0][1] in ("---", "jobs:", "defaults:"):
        entries = _yaml_entries(text, name)
    elif ending in (".json", ".jsonl", ".ndjson") and lines[0][1].startswith("["):
        entries = list(_json_line(text, 1, name))  # type: ignore[call-overload]
    elif ending in (".jsonl", ".ndjson") or lines[0][1].startswith("{"):
        entries = [_json_line(line, number, name) for number, line in lines]
    elif lines[0][1].startswith(("- prompt:", "- id:", "- name:")):
        raise BadInput(f"{name} looks like YAML rather than one prompt a line; name it *.yaml, or start it with ---.")
    else:
        entries = [line for _, line in lines]
    if not entries or len(entries) > MAX_BATCH:
        raise BadInput(f"{name} has {len(entries):,} jobs; give from 1 to {MAX_BATCH:,}.")
    return [_normalised(entry, number) for number, entry in enumerate(entries, 1)]
