"""Results go to stdout, everything else to stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from jobs.problems import InputError, Problem

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    """Names come from other people: keep their control characters away from the terminal."""
    return _CONTROL.sub("?", str(text))


def note(line: str) -> None:
    click.echo(plain(line), err=True)


def show_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain("-" if cell is None else cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def show_problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        prefix = "" if problem.where or problem.warning else "error: "
        note(f"{prefix}{problem}")
        if os.environ.get("GITHUB_ACTIONS") == "true" and problem.where and problem.where.line:
            click.echo(_annotation(problem), err=True)


def confirm(question: str, yes: bool) -> None:
    """Ask before spending or deleting, if there is a terminal to ask on."""
    if not yes and sys.stdin.isatty() and not click.confirm(question, err=True):
        raise InputError("stopped at your request; nothing was changed")


def _annotation(problem: Problem) -> str:
    assert problem.where
    text = problem.message + (f"\nfix: {problem.fix}" if problem.fix else "")
    escapes = {"%": "%25", "\r": "%0D", "\n": "%0A"}
    file = problem.where.file.translate(str.maketrans(escapes | {":": "%3A", ",": "%2C"}))
    place = f"file={file},line={problem.where.line},col={problem.where.column or 1}"
    return f"::{'warning' if problem.warning else 'error'} {place}::{text.translate(str.maketrans(escapes))}"
