"""What a job will take, and the most that it can cost."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from jobs.clusters.prices import total
from jobs.extensions import budget
from jobs.extensions.attempts import retries_of
from jobs.extensions.facts import Facts, cluster_of, fallback_of
from jobs.sizes import find_size
from jobs.spec.model import Spec
from jobs.spec.units import Unit

_SPOT_LIFETIME = 7 * 86400


@dataclass(frozen=True, kw_only=True)
class Part:
    """A command job, a sweep or one step. None stands for what is not known."""

    step: str | None
    cluster: str | None
    size: str | None
    spot: bool
    nodes: int | None
    """For each trial."""
    gpus: int | None
    gpu: str | None
    trials: int
    at_once: int
    seconds: int | None
    """The time limit of the command or of each trial; None if it has none."""
    hourly: float | None
    """With all its nodes at work."""
    highest_cost: float | None
    """Of one attempt, at dedicated prices. Without a time limit, up to the day on which Azure ends any job."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Prices are the service's estimates. They leave out the time in which nodes are allocated or idle."""

    parts: list[Part]
    retries: int
    fallback: str | None
    currency: str | None

    @property
    def highest_cost(self) -> float | None:
        each = total([part.highest_cost for part in self.parts])
        return each and each * (self.retries + 1)

    def summary(self) -> dict[str, Any]:
        return asdict(self) | {"highest_cost": self.highest_cost}


def plan(spec: Spec, expanded: Spec, facts: Facts) -> Plan:
    currency = next((offer.currency for offer in (facts.offers or {}).values()), None)
    parts = [_part(spec, unit, facts) for unit in expanded.units()]
    return Plan(parts=parts, retries=retries_of(spec), fallback=fallback_of(spec), currency=currency)


def _part(spec: Spec, unit: Unit, facts: Facts) -> Part:
    machines = facts.machines(spec, unit)
    machine, nodes, trials = machines[0], unit.nodes, budget.trials(unit)
    at_once = min(trials, unit.limit("max_concurrent_trials") or trials)
    if machine and machine.max_nodes and nodes:
        at_once = min(at_once, max(machine.max_nodes // nodes, 1))
    lifetime = _SPOT_LIFETIME if all(item and item.spot for item in machines) else budget.LIFETIME
    own = unit.limit(budget.time_limit_key(unit))
    # A sweep's own limit ends all its trials.
    seconds = min(own or math.inf, unit.timeout or math.inf)
    busy = min(trials * min(seconds, lifetime), at_once * (unit.timeout or math.inf))
    price = machine.offer.price(machine.spot) if machine and machine.offer else None
    ceiling = budget.dedicated_price(spec, unit, facts)
    known = machine and find_size(machine.size)
    return Part(
        step=str(unit.keys[-1]) if unit.scope.parent else None,
        cluster=cluster_of(unit),
        size=machine.size if machine else None,
        spot=bool(machine and machine.spot),
        nodes=nodes,
        gpus=machine.gpus * nodes if machine and machine.gpus is not None and nodes else None,
        gpu=known.gpu if known else None,
        trials=trials,
        at_once=at_once,
        seconds=None if seconds == math.inf else int(seconds),
        hourly=price * nodes * at_once if price and nodes else None,
        highest_cost=ceiling and ceiling * busy / 3600,
    )
