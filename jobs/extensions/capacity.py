"""Does a job fit its cluster and its quota? Azure accepts one that does not, and leaves it queued or crashing."""

import re
from collections.abc import Iterator

from jobs.extensions.facts import Facts, Machine
from jobs.outputs import Platform
from jobs.problems import Problem
from jobs.spec.model import Spec
from jobs.spec.units import Unit
from jobs.text import counted

_LAUNCHER = re.compile(
    r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate +launch|deepspeed|mpirun|mpiexec|horovodrun|composer)\b"
)


def check_offline(spec: Spec, platform: Platform | None) -> Iterator[Problem]:
    return check(spec, Facts.offline(platform))


def check(spec: Spec, facts: Facts) -> Iterator[Problem]:
    for unit in spec.units():
        for machine in filter(None, facts.machines(spec, unit)):
            yield from _check_nodes(spec, unit, machine)
            yield from _check_quota(spec, unit, machine, facts)
            yield from _check_gpus(spec, unit, machine)


def _check_nodes(spec: Spec, unit: Unit, machine: Machine) -> Iterator[Problem]:
    if unit.nodes and machine.max_nodes is not None and unit.nodes > machine.max_nodes:
        yield Problem(
            f"this needs {unit.nodes} nodes, but cluster {machine.cluster!r} has at most {machine.max_nodes}",
            "lower resources.instance_count, or raise the cluster's maxNodes and run `pulumi up`",
            spec.locate(*unit.scope.setting("resources", "instance_count").keys),
        )


def _check_quota(spec: Spec, unit: Unit, machine: Machine, facts: Facts) -> Iterator[Problem]:
    """Only the limit counts, not what is in use: a cluster holds quota for nodes that it has not started."""
    binding = [limit for limit in facts.limits if limit.binds(machine.family, machine.spot)]
    if not binding or not machine.vcpus or not unit.nodes:
        return
    # Of equal limits, name the one that has to be raised first.
    limit = min(binding, key=lambda item: (item.cores, item.of_workspace, not item.family))
    needed = unit.nodes * machine.vcpus
    if needed > limit.cores:
        owner = "workspace" if limit.of_workspace else "subscription"
        pool = "spot cores" if limit.spot else machine.family if limit.family else "dedicated cores"
        fitting = limit.cores // machine.vcpus
        fewer = f"lower resources.instance_count to {fitting}, or " if fitting else ""
        yield Problem(
            f"{unit.nodes} x {machine.size} needs {needed} cores, but the {owner}'s quota for {pool} is {limit.cores}",
            f"{fewer}ask for more under Quota in Azure ML studio",
            spec.locate(*unit.scope.setting("resources", "instance_count").keys),
        )


def _check_gpus(spec: Spec, unit: Unit, machine: Machine) -> Iterator[Problem]:
    stated = unit.scope.setting("distribution", "process_count_per_instance")
    if not machine.gpus or (stated.value is not None and unit.processes is None):
        return
    processes, gpus = unit.processes or 1, machine.gpus
    fix, where = f"set distribution.process_count_per_instance to {gpus}", spec.locate(*stated.keys)
    launches = unit.command is None or _LAUNCHER.search(unit.command)
    if processes > gpus:
        # NCCL refuses two ranks on one GPU. An MPI program may well mean it.
        cause = f"{processes} processes on each node would share the {counted(gpus, 'GPU')} of {machine.size}"
        yield Problem(cause, fix, where, warning=unit.distribution != "pytorch")
    elif processes < gpus and not launches and unit.distribution in (None, "pytorch", "mpi"):
        cause = (
            f"{machine.size} has {gpus} GPUs but runs {counted(processes, 'process', 'es')} and no launcher; "
            f"unless the script uses them itself, {gpus - processes} will sit idle"
        )
        if unit.distribution is None:
            fix = f"add `distribution: {{type: pytorch, process_count_per_instance: {gpus}}}`"
            where = spec.locate(*unit.command_keys)
        yield Problem(cause, fix, where, warning=True)
