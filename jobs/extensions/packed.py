"""Inputs that were pushed with `--pack`: the script sees the original tree, on the node's own disk."""

from collections.abc import Iterator

from jobs.extensions.facts import Facts
from jobs.problems import Problem
from jobs.spec.model import Spec
from jobs.spec.units import Unit


def check(spec: Spec, facts: Facts) -> Iterator[Problem]:
    yield from ()


def point_at_versions(spec: Spec, facts: Facts) -> None:
    pass


def unpack(unit: Unit, facts: Facts, setup: str) -> tuple[str, str]:
    return "", setup
