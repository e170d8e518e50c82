"""What an unquoted YAML value means.

YAML 1.1 turns `3.10` into 3.1, `012` into 10, `no` into false and `12:30:00` into 45000, yet leaves `1e-5` as text.
Here only decimal numbers, true, false and null are special, and a number remembers how it was typed.
"""

import re
from typing import Any

_WORDS = dict.fromkeys(["", "~", "null", "Null", "NULL"]) | {
    spelling: word == "true" for word in ("true", "false") for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,100}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class TypedInt(int):
    """An integer that `str` spells as it was typed."""

    text: str

    def __str__(self) -> str:
        return self.text


class TypedFloat(float):
    """A number that `str` spells as it was typed."""

    text: str

    def __str__(self) -> str:
        return self.text


def read(text: str) -> Any:
    """The value of `text`. For a number, `str` of the result gives `text` back."""
    if text in _WORDS:
        return _WORDS[text]
    if not _DECIMAL.fullmatch(text):
        return text
    number = int(text) if _INTEGER.fullmatch(text) else float(text)
    if str(number) == text:
        return number
    typed = TypedInt(number) if isinstance(number, int) else TypedFloat(number)
    typed.text = text
    return typed


def spell(value: Any) -> str:
    """The text of a value that was written where text belongs."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
