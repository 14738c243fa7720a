"""When a schedule is due. All results are in UTC, since Python compares two times of one zone by their wall clocks."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
lazy from tzlocal import get_localzone_name

from coding_jobs.durations import parse_duration
from coding_jobs.errors import BadInput
from coding_jobs.schedules import ScheduleSpec, Timing
from coding_jobs.validation import did_you_mean

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_LONGEST_INTERVAL = 3650 * 86400


def next_due(timing: Timing, after: datetime) -> datetime | None:
    """The first due time later than `after`."""
    if timing.cron:
        times = (due.astimezone(UTC) for due in CronSim(timing.cron, after.astimezone(ZoneInfo(timing.tz))))
        # In the second pass of a repeated hour, cronsim offers the first pass's times again.
        return next((due for due in times if due > after), None)
    if timing.every:
        step = timedelta(seconds=timing.every)
        return timing.created_at + ((after - timing.created_at) // step + 1) * step
    return timing.at if timing.at and timing.at > after else None


def parse_timing(spec: ScheduleSpec, now: datetime) -> Timing:
    if [spec.cron, spec.every, spec.at].count(None) != 2:
        raise BadInput("A schedule takes exactly one of --cron, --every and --at; give one.")
    timing = Timing(tz=_zone(spec.tz), created_at=now.replace(microsecond=0))
    if spec.cron is not None:
        timing.cron = _cron(spec.cron, now)
    elif spec.every is not None:
        if not 1 <= spec.every <= _LONGEST_INTERVAL:
            raise BadInput("That interval is out of range; give --every a duration from 1s to 3650d.")
        timing.every = round(spec.every)
    elif spec.at is not None:
        timing.at = _moment(spec.at.strip(), ZoneInfo(timing.tz), now)
    return timing


def _zone(name: str | None) -> str:
    if name is None:
        try:
            name = get_localzone_name() or "UTC"
        except LookupError, ValueError:
            raise BadInput("This machine's time zone has no name; give one with --tz.") from None
    zones = {zone.lower(): zone for zone in available_timezones()}
    if zone := zones.get(name.lower()):
        return zone
    raise BadInput(f"{name!r} is not a time zone{did_you_mean(name, zones)}; give --tz a name like Europe/Berlin.")


def _cron(text: str, now: datetime) -> str:
    fields = _SHORTHANDS.get(text.strip().lower(), text).split()
    expression = " ".join(fields)
    try:
        if len(fields) != 5:  # cronsim would take a sixth for seconds, and then drop cron's rules for clock changes
            raise CronSimError("wrong number of fields")
        if not next(CronSim(expression, now), None):
            raise BadInput(f"{text!r} never comes due; change its day or month.")
    except (CronSimError, TypeError, AssertionError) as error:  # the last two for a step on forms such as 1#2
        problem = str(error).lower() if isinstance(error, CronSimError) else "bad step"
        raise BadInput(
            f"{text!r} is not a cron expression ({problem}); write minute, hour, day, month and weekday "
            'in quotes, like "30 2 * * mon-fri".'
        ) from None
    return expression


def _moment(text: str, zone: ZoneInfo, now: datetime) -> datetime:
    try:
        if text.startswith("+"):
            moment = now + timedelta(seconds=parse_duration(text[1:]))
        elif re.fullmatch(r"\d\d?:\d\d", text):
            today = datetime.combine(now.astimezone(zone).date(), time.fromisoformat(text.zfill(5)), zone)
            moment = today if today.astimezone(UTC) > now else today + timedelta(days=1)
        else:
            moment = datetime.fromisoformat(text)
        moment = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        shown = moment.astimezone(zone)
    except ValueError, OverflowError:
        raise BadInput(f'{text!r} is not a time; write it like "2030-01-31 09:00", 09:00 or +2h.') from None
    if moment <= now:
        raise BadInput(f"{shown:%F %T %Z} is in the past; give --at a later time.")
    return moment
