"""Times and durations as Azure writes them."""

from datetime import UTC, datetime


def timestamp(seconds: float | None = None) -> str:
    """Now, or a Unix time, with Azure's seven fractional digits."""
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f0+00:00")
