"""Lengths and points of time, as people type and read them."""

import re
from datetime import UTC, datetime, timedelta

import click

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([dhms]) ?")


def parse_duration(text: str) -> float | None:
    text = text.strip().lower()
    text += "s" if text.replace(".", "").isdecimal() else ""
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def duration_text(seconds: float | None) -> str | None:
    """The two largest units, as in `2h 5m`."""
    if seconds is None:
        return None
    left, parts = round(seconds), []
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"


def time_text(time: datetime | None) -> str | None:
    return time and time.astimezone().strftime("%Y-%m-%d %H:%M")


class _Duration(click.ParamType):
    name = "duration"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = parse_duration(str(value))
        if seconds is None:
            self.fail(f"{value!r} is not a duration; write it like 90s, 20m or 1h30m", param, ctx)
        return seconds


class _Since(click.ParamType):
    name = "when"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            # A bare number could be a year, a date or seconds.
            if not value.isdecimal():
                seconds = parse_duration(value)
                time = datetime.fromisoformat(value) if seconds is None else datetime.now(UTC) - timedelta(0, seconds)
                return time.astimezone(UTC)
        except (ValueError, OverflowError, OSError):
            pass
        self.fail(f"{value!r} is neither a date like 2027-01-31 nor an age like 7d", param, ctx)


DURATION = _Duration()
SINCE = _Since()
