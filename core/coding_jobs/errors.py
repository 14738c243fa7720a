"""Errors that a user can act on. Each message is one sentence with the cause and the fix."""

import errno


class CodingJobsError(Exception):
    code = "error"
    exit_code = 1
    http_status = 500


class BadInput(CodingJobsError):
    code = "bad_input"
    exit_code = 2
    http_status = 422


class NotFound(BadInput):
    code = "not_found"
    http_status = 404


class Refused(CodingJobsError):
    """The request is well formed, but cannot be carried out as things stand."""

    code = "refused"
    http_status = 409


class Unauthorized(Refused):
    code = "unauthorized"
    http_status = 401


class Forbidden(Refused):
    code = "forbidden"
    http_status = 403


class TooLarge(BadInput):
    code = "too_large"
    http_status = 413


class TooMany(Refused):
    code = "too_many"
    http_status = 429


class Full(Refused):
    """A disk, or the memory of Redis. The same request will do once there is room."""

    code = "full"
    http_status = 507


class Unreachable(CodingJobsError):
    code = "unreachable"
    exit_code = 3
    http_status = 503


class WaitTimeout(CodingJobsError):
    code = "wait_timeout"
    exit_code = 124


BY_CODE = {
    error.code: error
    for error in (BadInput, NotFound, Refused, Unauthorized, Forbidden, TooLarge, TooMany, Full, Unreachable)
}


def sentence_for(error: CodingJobsError | OSError) -> str:
    if isinstance(error, CodingJobsError):
        return str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = "make room on the disks of the repository and the data folder" if is_full else "see to that"
    return f"Cannot use {error.filename or 'a file'} ({error.strerror or error}); {fix}, then try again."
