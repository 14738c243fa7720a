"""The HTTP API as an application: its routes behind the gate, and errors in one shape."""

import redis
from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from coding_jobs import __version__
from coding_jobs.errors import BadInput, CodingJobsError, NotFound, Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.spec import JobSpec
from coding_jobs.store import Store
from coding_jobs.validation import explain
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.gate import Gate, error_response
from coding_jobs_dispatcher.notices.routes import notice_routes
from coding_jobs_dispatcher.routes import job_routes
from coding_jobs_dispatcher.schedules.routes import schedule_routes
from coding_jobs_dispatcher.worktree_routes import worktree_routes


def _as_ours(error: Exception) -> CodingJobsError:
    match error:
        case CodingJobsError():
            return error
        case RequestValidationError():
            problem, where = dict(error.errors()[0]), ""
            if problem["loc"][1:2] == ("jobs",) and problem["loc"][3:]:
                where, problem["loc"] = f"Job {problem['loc'][2] + 1} of the batch: ", problem["loc"][3:]
            return BadInput(f"{where}{explain(problem, JobSpec.model_fields)}.")
        case HTTPException(__cause__=CodingJobsError() as cause):
            return cause
        case HTTPException(status_code=404):
            return NotFound("There is no such route; /openapi.json lists them.")
        case HTTPException():
            return BadInput(f"{error.detail}; /openapi.json describes the API.")
        case redis.ConnectionError() | redis.TimeoutError():
            return Unreachable("The dispatcher cannot reach Redis; `coding-jobs status` shows the services.")
    return Refused(f"Redis refused to store that ({error}); free some disk space or memory.")


async def _handle(request: Request, error: Exception) -> JSONResponse:
    return error_response(_as_ours(error))


def create_app(home: Home, store: Store, configuration: Configuration) -> FastAPI:
    documented_token = Security(HTTPBearer(auto_error=False))  # for the OpenAPI document; the gate checks it
    app = FastAPI(
        title="coding-jobs", version=__version__, docs_url=None, redoc_url=None, dependencies=[documented_token]
    )
    app.include_router(job_routes(home, store, configuration), prefix="/api/v1")
    app.include_router(worktree_routes(home, store), prefix="/api/v1")
    app.include_router(notice_routes(home, store), prefix="/api/v1")
    app.include_router(schedule_routes(home, store, configuration), prefix="/api/v1")
    app.add_middleware(Gate, token=home.secret("api-token"))
    for kind in (CodingJobsError, RequestValidationError, HTTPException, redis.RedisError):
        app.add_exception_handler(kind, _handle)
    return app
