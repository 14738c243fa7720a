"""Holding an agent's answer against the job's JSON Schema."""

import json
import re
from typing import Any

lazy from jsonschema import exceptions, validators  # it takes longer than the rest of a job's start
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from coding_jobs.text import one_line
from coding_jobs.validation import depth_of
from coding_jobs_worker.verdict import MAX_RESULT_CHARACTERS

_DEEPEST = 100  # the job's record holds the answer, and must stay readable
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL)


def demand(schema: dict[str, Any]) -> str:
    return f"Your final answer must be nothing but JSON that is valid against this schema:\n{json.dumps(schema)}"


def parse_output(answer: str, schema: dict[str, Any]) -> object:
    """Raises ValueError with a clause that says what is wrong."""
    if len(answer) > MAX_RESULT_CHARACTERS:
        raise ValueError(f"it is over {MAX_RESULT_CHARACTERS:,} characters long")
    blocks = _FENCED.findall(answer)
    try:
        value = json.loads(blocks[-1] if blocks else answer)
        json.dumps(value, allow_nan=False)
    except ValueError, RecursionError:
        raise ValueError("it is not JSON") from None
    if depth_of(value) > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    validator = validators.validator_for(schema)(schema, registry=Registry())  # an empty registry fetches no $ref
    try:
        if error := exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(one_line(f"at {error.json_path}, {error.message}", 400))
    except Unresolvable as error:
        raise ValueError(f"the schema refers to {error.ref}, which is not part of it") from None
    except RecursionError:
        raise ValueError("the schema refers to itself without end") from None
    return value
