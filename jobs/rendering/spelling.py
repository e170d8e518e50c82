"""The service spells keys in camelCase, except within a pipeline's steps, where they stay in snake_case."""

import re
from typing import Any


def present(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def camel(value: Any) -> Any:
    """`value` with its keys in camelCase. What stands under `properties` is the user's, and stays."""
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), key): item if key == "properties" else camel(item)
        for key, item in value.items()
    }


def pascal(word: str) -> str:
    return word.title().replace("_", "")


def duration(seconds: int | str | None) -> str | None:
    """ISO 8601. Zero means no limit, and a binding stays as it is."""
    if not seconds or isinstance(seconds, str):
        return seconds or None
    days = f"{seconds // 86400}D" if seconds >= 86400 else ""
    parts = {"H": seconds // 3600 % 24, "M": seconds // 60 % 60, "S": seconds % 60}
    time = "".join(f"{count}{unit}" for unit, count in parts.items() if count)
    return f"P{days}T{time}" if time else f"P{days}"
