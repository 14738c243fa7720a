"""The HTTP API as an application: its routes behind the gate, and errors in one shape."""

import os

import redis
from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic_core import PydanticSerializationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from coding_jobs import __version__
from coding_jobs.errors import BadInput, CodingJobsError, Full, NotFound
from coding_jobs.home import Home
from coding_jobs.spec import JobSpec
from coding_jobs.store import Store
from coding_jobs.store.feed import Feed
from coding_jobs.validation import explain
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.capacity import without_redis
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.credential_routes import credential_routes
from coding_jobs_dispatcher.fleet.files import file_routes
from coding_jobs_dispatcher.fleet.git_routes import git_routes
from coding_jobs_dispatcher.fleet.worker_routes import worker_routes
from coding_jobs_dispatcher.gate import Gate, OpenRequests, error_response
from coding_jobs_dispatcher.keyring import Keyring
from coding_jobs_dispatcher.notices.routes import notice_routes
from coding_jobs_dispatcher.routes import job_routes
from coding_jobs_dispatcher.schedules.routes import schedule_routes
from coding_jobs_dispatcher.user_routes import user_routes
from coding_jobs_dispatcher.web.site import add_web_page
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
        case PydanticSerializationError():  # JSON can spell half a character, which cannot be stored
            return BadInput("The request holds text that is not UTF-8; convert it to UTF-8.")
        case ClientDisconnect():
            return BadInput("The request was cut short; send it again.")
        case OSError():
            return Full(f"The dispatcher cannot store that ({error.strerror}); check its disk.")
        case redis.ConnectionError() | redis.TimeoutError():
            return without_redis(Home.locate())
    return Full(f"Redis refused to store that ({error}); free some disk space or memory.")


async def _handle(request: Request, error: Exception) -> JSONResponse:
    return error_response(_as_ours(error))


def create_app(home: Home, store: Store, configuration: Configuration, certificate: str | None = None) -> FastAPI:
    """`certificate` is the dispatcher's own, if nobody else vouches for it."""
    documented_token = Security(HTTPBearer(auto_error=False))  # for the OpenAPI document; the gate checks it
    app = FastAPI(
        title="coding-jobs", version=__version__, docs_url=None, redoc_url=None, dependencies=[documented_token]
    )
    open_requests = OpenRequests()
    for router in (
        job_routes(home, store, configuration),
        worktree_routes(home, store),
        notice_routes(home, store),
        schedule_routes(home, store, configuration),
        worker_routes(home, store),
        git_routes(home),
        file_routes(home, store),
        credential_routes(store, Keyring(store, Vault(home))),
        user_routes(store, open_requests, certificate),
    ):
        app.include_router(router, prefix="/api/v1")
    own_tokens = [home.secret("api-token"), *filter(None, [os.environ.get("CODING_JOBS_TOKEN", "").strip()])]
    app.add_middleware(Gate, own_tokens, Feed(home.redis_url()), configuration, open_requests)
    add_web_page(app, home, store, configuration)
    for kind in (CodingJobsError, RequestValidationError, HTTPException, redis.RedisError, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _handle)
    app.add_exception_handler(PydanticSerializationError, _handle)
    return app
