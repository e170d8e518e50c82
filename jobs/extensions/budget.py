"""`max_cost` as time limits, which Azure enforces with no client running."""

import math
from collections.abc import Iterator

from jobs.extensions.attempts import retries_of
from jobs.extensions.editing import section
from jobs.extensions.facts import Facts
from jobs.problems import Problem
from jobs.spec.model import Spec
from jobs.spec.units import Unit

_DEFAULT_TRIALS = 1000
LIFETIME = 21 * 86400
"""Seconds after which Azure ends any job."""


def limit(spec: Spec, facts: Facts) -> Iterator[Problem]:
    """Give every attempt, trial and step an equal time, unless its own limit is shorter."""
    where = spec.locate("gpuyard", "max_cost")
    hourly = 0.0
    for unit in spec.units():
        if (price := dedicated_price(spec, unit, facts)) is None:
            cause = f"max_cost cannot be kept: {_unknown(spec, unit, facts)}"
            yield Problem(cause, "remove max_cost and set limits.timeout", where)
            return
        hourly += price * trials(unit) * (retries_of(spec) + 1)
    seconds = min(int(spec.options["max_cost"] / hourly * 3600), LIFETIME)
    if seconds < 1:
        yield Problem(f"max_cost buys less than a second: an hour costs {hourly:,.2f}", "raise it", where)
        return
    for unit in spec.units():
        key = time_limit_key(unit)
        section(unit.scope.job, "limits")[key] = min(unit.limit(key) or seconds, seconds)


def left_out(spec: Spec) -> Iterator[Problem]:
    """For whoever shows a spec that was expanded offline."""
    if "max_cost" in spec.options:
        cause = "max_cost is not in this: it becomes time limits only at submission, when prices are known"
        fix = "to cap a file that `az ml` submits, give it limits.timeout"
        yield Problem(cause, fix, spec.locate("gpuyard", "max_cost"), warning=True)


def dedicated_price(spec: Spec, unit: Unit, facts: Facts) -> float | None:
    """The most that an hour of one command or trial can cost: a spot price moves, but never past the dedicated one."""
    prices = [machine.offer.dedicated if machine and machine.offer else None for machine in facts.machines(spec, unit)]
    if None in prices or unit.nodes is None or unit.kind == "pipeline":
        return None
    return max(filter(None, prices)) * unit.nodes


def trials(unit: Unit) -> int:
    """How many times the unit's command runs, at most."""
    if unit.kind != "sweep":
        return 1
    job, most = unit.scope.job, unit.limit("max_total_trials") or _DEFAULT_TRIALS
    if unit.scope.sampling["type"] != "grid":
        return most
    return min(most, math.prod(len(item.get("values", ())) or most for item in job["search_space"].values()))


def time_limit_key(unit: Unit) -> str:
    return "trial_timeout" if unit.kind == "sweep" else "timeout"


def _unknown(spec: Spec, unit: Unit, facts: Facts) -> str:
    if unit.nodes is None or unit.kind == "pipeline":
        return f"step {unit.keys[-1]!r} does not say how many nodes it takes"
    machines = facts.machines(spec, unit)
    sizes = [item.size for item in machines if item and not (item.offer and item.offer.dedicated)]
    return f"the price of {sizes[0]} is unknown" if sizes else "the size of the nodes is unknown"
