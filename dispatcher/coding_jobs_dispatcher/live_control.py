"""Steering a job, and answering its requests."""

import hashlib
import os
from typing import Literal

from pydantic import BaseModel

from coding_jobs.agents import CLIS
from coding_jobs.errors import BadInput, Refused
from coding_jobs.models import Job, Order, Request
from coding_jobs.spec import Message
from coding_jobs.store import Store
from coding_jobs_dispatcher.access import Caller, visible_job

Response = Literal["approve", "deny", "answer"]
_MOST_ORDERS = 1000
_JOB_PART = 12  # a request's id starts with that many digits of its job's
_PAGE = 500


class Receipt(BaseModel):
    id: str
    job_id: str
    text: str
    state: Literal["queued", "delivered", "undelivered"]  # the last: the job ended first, and a resume takes it along


def _order_id(prefix: str, message: Message) -> str:
    source = message.request_id.encode() if message.request_id else os.urandom(16)
    return f"{prefix}_{hashlib.sha256(source).hexdigest()[:12]}"


def _receipt(job: Job, order: Order) -> Receipt:
    pending: Literal["queued", "undelivered"] = "undelivered" if job.ended else "queued"
    state: Literal["queued", "delivered", "undelivered"] = "delivered" if order.id in job.orders_delivered else pending
    return Receipt(id=order.id, job_id=job.id, text=order.text, state=state)


def receipts(store: Store, job: Job) -> list[Receipt]:
    return (
        [_receipt(job, order) for order in store.orders(job.id) if order.kind == "steer"] if job.orders_accepted else []
    )


def steer(store: Store, job: Job, message: Message) -> Receipt:
    if not message.text.strip():
        raise BadInput("The steer is empty; say what the agent should do differently.")
    if job.orders_accepted >= _MOST_ORDERS:
        raise Refused(f"{job.id} has had its {_MOST_ORDERS} steers; cancel it, and resume it with your message.")
    order = Order(kind="steer", id=_order_id("st", message), text=message.text)
    if not store.steer(job.id, order):
        resume = f'coding-jobs resume {job.id} "MESSAGE"'
        if job.ended:
            raise Refused(f"{job.id} has ended; use: {resume}")
        why = "has stopped taking steers" if job.agent in CLIS else "runs a command, which cannot be steered"
        raise Refused(f"{job.id} {why}; once it has ended, use: {resume}")
    return _receipt(job, order)


def open_requests(store: Store, caller: Caller) -> list[Request]:
    """Oldest first."""
    requests: list[Request] = []
    cursor = None
    while True:
        jobs, cursor = store.page(["waiting"], _PAGE, cursor, caller.scope)
        requests += [job.request for job in jobs if job.request and caller.sees_job(job)]
        if not cursor:
            return sorted(requests, key=lambda request: request.created_at)


def respond(
    store: Store, caller: Caller, named: str, response: Response, message: Message, caller_job: str | None
) -> Request:
    """`named` is the start of a request's id, or of the id of a job that has one."""
    digits = named.strip().lower().removeprefix("rq_").removeprefix("cj_")
    job = visible_job(store, caller, digits[:_JOB_PART])
    answer_id = _order_id("an", message)
    if repeated := next((order.request for order in store.orders(job.id) if order.id == answer_id), None):
        return repeated
    request = job.request
    if not request or not request.id.startswith(f"rq_{digits}"):
        raise Refused(f"{named} names no request that is open now; `coding-jobs requests` lists them.")
    if caller_job and (caller_job == job.id or request.kind == "approval"):
        raise Refused("A job cannot answer its own request, or approve any; a person must do that.")
    if response == "approve" and request.kind == "question":
        raise BadInput(f'{request.id} is a question; use: coding-jobs answer {request.id} "TEXT"')
    if response == "answer" and request.kind == "approval":
        raise BadInput(f"{request.id} asks for approval; use `coding-jobs approve` or `coding-jobs deny`.")
    if response == "answer" and not message.text.strip():
        raise BadInput("The answer is empty; give one, or decline the question with `coding-jobs deny`.")
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    if response == "answer" and not any(option[:1].isdigit() for option in request.options):
        message.text = numbered.get(message.text.strip(), message.text)
    always = message.always and response == "approve"
    order = Order(
        kind="answer", id=answer_id, text=message.text, request=request, granted=response != "deny", always=always
    )
    if not store.answer(order):
        raise Refused(f"{request.id} has just been answered by someone else; `coding-jobs logs {job.id}` shows how.")
    return request
