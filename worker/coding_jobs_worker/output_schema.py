"""Holding an agent's answer against the job's JSON Schema."""

import json
import re
from typing import Any

from coding_jobs.text import one_line

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL)


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def demand(schema: dict[str, Any]) -> str:
    return f"Your final answer must be nothing but JSON that is valid against this schema:\n{json.dumps(schema)}"


def parse_output(answer: str, schema: dict[str, Any]) -> object:
    """Raises ValueError with a clause that says what is wrong."""
    # Imported here because that takes longer than the rest of a job's start.
    from jsonschema import exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    blocks = _FENCED.findall(answer)
    try:
        value = json.loads(blocks[-1] if blocks else answer, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    validator = validators.validator_for(schema)(schema, registry=Registry())  # an empty registry fetches no $ref
    try:
        if error := exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(one_line(f"at {error.json_path}, {error.message}", 400))
    except Unresolvable as error:
        raise ValueError(f"the schema refers to {error.ref}, which is not part of it") from None
    return value
