"""Starts one run of a schedule as a client would. A program of its own, since the dispatcher opens no checkout.

It reads the job's options and its owner's variables as JSON. EX_TEMPFAIL means that it should be run again.
"""

import json
import os
import sys

from coding_jobs.api import Api
from coding_jobs.errors import CodingJobsError, Unreachable
from coding_jobs.home import Home
from coding_jobs.sources import Sources
from coding_jobs.transport import Transport


def main() -> None:
    request, api = json.load(sys.stdin), Api.over(Transport(Home.locate()))
    api.acts_for = request["owner"]
    os.environ.clear()
    os.environ.update(request["environment"])
    try:
        api.start(request["options"], Sources(request["options"]), **request["submitter"])
    except CodingJobsError as error:
        print(error, file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL if isinstance(error, Unreachable) else 1)


if __name__ == "__main__":
    main()
