"""Whether Azure ML's quota covers the clusters at their largest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from jobs.cloud.workspace import Workspace
from jobs.clusters.prices import Offer, offers
from jobs.doctor.subject import Demand
from jobs.doctor.verdict import Verdict
from jobs.sizes import replacement

_SPOT, _DEDICATED = "TotalLowPriorityCores", "TotalDedicatedCores"


def check_quota(region: Workspace, wanted: Mapping[str, Demand], deployed: Mapping[str, Demand]) -> Iterator[Verdict]:
    sizes, location = offers(region), region.platform.location or region.resource["location"]
    for name, demand in wanted.items():
        if demand.size.lower() not in sizes:
            fix = f"use {replacement(demand.size) or 'a size from `az ml compute list-sizes`'}, or another region"
            yield Verdict("quota", "failed", f"cluster {name}: {location} does not offer {demand.size}", fix)
    usages = {_plain(item["name"]["value"]): item for item in region.pages(region.regional("usages"))}
    held = _cores(deployed, sizes)
    for pool, clusters in _cores(wanted, sizes).items():
        usage, needed = usages.get(_plain(pool)), sum(clusters.values())
        if usage is None and pool == _DEDICATED:
            continue
        limit, used = (usage["limit"], usage["currentValue"]) if usage else (0, 0)
        # What our own clusters hold may or may not be counted in the usage.
        others = max(0, used - sum(held[pool].values()))
        status = f"{', '.join(clusters)}: up to {needed} vCPUs of {pool}; the limit in {location} is {limit}"
        status += f", of which others use {others}" if others else ""
        if limit < 0 or needed + others <= limit:  # Below zero means no limit.
            yield Verdict("quota", "ok", status)
        else:
            fix = f"lower maxNodes, or ask for {needed + others} at https://ml.azure.com/quota (not the VM quota)"
            yield Verdict("quota", "failed", status, fix)


def _cores(clusters: Mapping[str, Demand], sizes: Mapping[str, Offer]) -> defaultdict[str, dict[str, int]]:
    """For each pool of quota, what each cluster takes of it."""
    pools: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for name, demand in clusters.items():
        if offer := sizes.get(demand.size.lower()):
            for pool in [_SPOT] if demand.spot else [offer.family, _DEDICATED]:
                pools[pool][name] = offer.vcpus * demand.nodes
    return pools


def _plain(family: str) -> str:
    return family.lower().replace(" ", "")
