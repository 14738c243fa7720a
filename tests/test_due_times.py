"""The arithmetic of due times, against a plain walk over the minutes around each kind of clock change."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from coding_jobs.errors import BadInput
from coding_jobs.schedules import ScheduleSpec
from coding_jobs_dispatcher.schedules.timing import next_due, parse_timing

MINUTE = timedelta(minutes=1)
CHANGES = [
    *(("America/New_York", day) for day in ("2027-03-14", "2027-11-07")),
    *(("Europe/Berlin", day) for day in ("2027-03-28", "2027-10-31")),
    *(("America/Havana", day) for day in ("2027-03-14", "2027-11-07")),  # at midnight
]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def timing(now, **when):
    return parse_timing(ScheduleSpec(name="n", job={"prompt": "p"}, **when), now)


def walk(zone, start, end, minutes, hours, is_fixed):
    """A fixed time is due when the wall clock first reaches or passes it; any other whenever the clock shows it."""
    moment, latest = start, start.astimezone(zone).replace(tzinfo=None)
    while (moment := moment + MINUTE) <= end:
        wall = moment.astimezone(zone).replace(tzinfo=None)
        passed = [latest + (count + 1) * MINUTE for count in range((wall - latest) // MINUTE)] if is_fixed else [wall]
        latest = max(latest, wall)
        if any(time.minute in minutes and time.hour in hours for time in passed):
            yield moment


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_each_due_time_comes_once_from_wherever_the_clock_is_read(zone, day):
    chance, start, end = random.Random(zone + day), utc(day) - timedelta(days=1), utc(day) + timedelta(days=2)
    base = timing(start, cron="@daily", tz=zone)
    for _ in range(12):
        minutes, hours = chance.sample(range(0, 60, 5), 2), chance.sample([23, 0, 1, 2, 3], 2)
        fields = [",".join(map(str, minutes)), ",".join(map(str, hours))]
        match chance.randrange(4):
            case 0:
                hours, fields[1] = range(24), "*"
            case 1:
                minutes, fields[0] = range(0, 60, 20), "*/20"
        cron = base.model_copy(update={"cron": " ".join(fields) + " * * *"})
        expected = list(walk(ZoneInfo(zone), start, end, minutes, hours, "*" not in "".join(fields)))
        readings = [start, *expected[:-1], *(start + chance.random() * (expected[-1] - start) for _ in range(100))]
        for now in readings:
            assert next_due(cron, now) == next(due for due in expected if due > now), (cron.cron, now)


def test_an_interval_keeps_its_beat_through_downtime_and_clock_changes():
    chance, start = random.Random(1), utc("2027-03-01")
    for seconds in (1, 90, 3600, 86400):
        every = timing(start, every=seconds, tz="America/New_York")
        for now in (start + timedelta(days=chance.uniform(0, 300)) for _ in range(50)):
            due = next_due(every, now)
            assert 0 < (due - now).total_seconds() <= seconds
            assert (due - start).total_seconds() % seconds == 0


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("2027-03-14 02:30", "2027-03-14 07:30"),  # the clock skips it
        ("2027-11-07 01:30", "2027-11-07 05:30"),  # the clock shows it twice
        ("2027-06-01T09:00+02:00", "2027-06-01 07:00"),
        ("13:00", "2027-03-13 18:00"),
        ("9:00", "2027-03-14 13:00"),
        ("+2h", "2027-03-13 19:00"),
    ],
)
def test_one_time(at, expected):
    now = utc("2027-03-13 17:00")
    once = timing(now, at=at, tz="america/new_york")
    assert next_due(once, now) == utc(expected)
    assert next_due(once, utc(expected)) is None


@pytest.mark.parametrize(
    ("when", "complaint"),
    [
        ({}, "exactly one"),
        ({"cron": "@daily", "every": "1h"}, "exactly one"),
        ({"cron": ""}, "number of fields"),
        ({"cron": "* * * * * *"}, "number of fields"),
        ({"cron": "0 24 * * *"}, "bad hour"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 * * 1#2/2"}, "not a cron expression"),
        ({"cron": "0 0 */30 2 1#5"}, "never comes due"),
        ({"every": "0.2"}, "out of range"),
        ({"every": "999999999d"}, "out of range"),
        ({"at": "soon"}, "not a time"),
        ({"at": "25:00"}, "not a time"),
        ({"at": "+999999999d"}, "not a time"),
        ({"at": "2020-01-01"}, "in the past"),
        ({"every": "1h", "tz": "Europe/Berln"}, "did you mean europe/berlin"),
    ],
)
def test_what_is_not_a_time_is_refused(when, complaint):
    with pytest.raises(BadInput, match=complaint):
        timing(utc("2027-01-01"), **{"tz": "UTC", **when})
