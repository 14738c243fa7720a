"""How long it takes until a fault is dealt with, under the default settings."""

import time
from collections import defaultdict
from itertools import count

import psutil

from tests.support.gates import Gate
from tests.support.lab import open_lab
from tests.support.waiting import until


def _seconds_until(conditions, began):
    """All are watched at once."""
    seconds = {}
    while len(seconds) < len(conditions):
        seconds |= {name: time.monotonic() - began for name, met in conditions.items() if name not in seconds and met()}
        assert time.monotonic() - began < 120, seconds
        time.sleep(0.05)
    return seconds


def _lose_machine(lab, laptop, gates):
    plain, moving = next(gates), next(gates)
    staying = lab.start_on("a", laptop, plain)
    lab.start_on("a", laptop, moving, failover=True)
    plain.wait()
    moving.wait()

    def has_stopped():
        return not any(process.info["cwd"] == moving.visits()[0] for process in psutil.process_iter(["cwd"]))

    conditions = {
        "cut off, until a failover job's agent is stopped": has_stopped,
        "cut off, until shown as out of contact": lambda: laptop.show(staying)["out_of_contact"],
        "cut off, until a failover job's agent runs elsewhere": lambda: moving.visits()[1:],
    }
    began = time.monotonic()
    with lab.cut_off("a"):
        seconds = _seconds_until(conditions, began)
    began = time.monotonic()
    back = {"mended, until in contact again": lambda: not laptop.show(staying)["out_of_contact"]}
    seconds |= _seconds_until(back, began)
    lab.cancel_everything()
    until(lambda: laptop.api.workers()[0]["healthy"])
    return seconds


def _lose_runner(lab, laptop, gates, with_machine):
    job_id = laptop.submit(f"echo 1 > one; {(gate := next(gates))}", on="a")
    gate.wait()
    if with_machine:
        with lab.powered_off("a"):
            pass
    else:
        laptop.runner(job_id).kill()
    name = f"{'worker started after a power cut' if with_machine else 'runner killed'}, until orphaned"
    return _seconds_until({name: lambda: laptop.show(job_id)["status"] == "orphaned"}, time.monotonic())


def measure_clocks(playground, rounds):
    gates, measured = (Gate(playground / f"gate-{number}") for number in count()), defaultdict(list)
    with open_lab(playground, "ab", slots=2) as lab:
        laptop = lab.client()
        for _ in range(rounds):
            seconds = _lose_machine(lab, laptop, gates)
            for with_machine in (False, True):
                seconds |= _lose_runner(lab, laptop, gates, with_machine)
            for name, value in seconds.items():
                measured[name].append(value)
    return {name: f"{min(values):.1f} to {max(values):.1f} s" for name, values in measured.items()}
