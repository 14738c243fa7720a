"""Results go to stdout, everything else to stderr, and nothing that a terminal would act on to either."""

import json
import sys

from coding_jobs.text import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def hint(text: str) -> None:
    """Advice for a person. A script is spared it."""
    if sys.stderr.isatty():
        tell(text)


def say_json(value: object, compact: bool = False) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() and not compact else None), flush=True)
