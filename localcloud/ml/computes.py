"""What clients see of clusters: live node counts, nodes, quota, sizes and prices. And taking a node away."""

import re
from functools import partial

from aiohttp import web

from jobs.sizes import SIZES, Size, find_size
from localcloud.arm import resources
from localcloud.clock import timestamp
from localcloud.cloud import CLOUD, Cloud
from localcloud.documents import Document
from localcloud.errors import CloudError, invalid, unsupported
from localcloud.identity import SUBSCRIPTION
from localcloud.ml import bodies
from localcloud.ml.exchange import SCHEDULER, WS, page, workspace_id
from localcloud.resource_types import COMPUTE, WORKSPACE
from localcloud.scheduler.capacity import quota
from localcloud.scheduler.capacity.pools import NODE_STATES
from localcloud.scheduler.core import Scheduler

routes = web.RouteTableDef()

# Made-up round figures, in dollars an hour.
_CORE_PRICE, _GPU_PRICE, _LOW_PRIORITY_SHARE = 0.05, 0.80, 0.2
_ML = "Microsoft.MachineLearningServices"
_REGION = "/subscriptions/{subscription}/providers/" + _ML + "/locations/{region}"


def install(cloud: Cloud, scheduler: Scheduler) -> None:
    cloud.before_put[COMPUTE].append(partial(_check_quota, cloud))
    cloud.after_put[COMPUTE].append(scheduler.declare_cluster)
    cloud.on_read[COMPUTE].append(partial(_add_nodes, scheduler))
    cloud.on_delete[COMPUTE].append(scheduler.delete_cluster)


async def _check_quota(cloud: Cloud, cluster: Document) -> None:
    machine, old = quota.Machine.of(cluster), cloud.resources.get(cluster["id"])
    more = quota.cores_held(cluster) - (quota.cores_held(old) if old else 0)
    held, limit = quota.held(cloud, machine.region)[machine.family], quota.limit(cloud.switches, machine.family)
    if more > 0 and held + more > limit:
        message = f"The subscription's quota for {machine.family} is {limit} vCPUs. In use: {held}. Requested: {more}."
        raise CloudError(400, "ClusterCoreQuotaReached", message)


async def _add_nodes(scheduler: Scheduler, cluster: Document) -> None:
    pool = scheduler.clusters.declare(cluster)
    errors = [{"error": {"code": code, "message": message}} for code, message in scheduler.clusters.errors(pool)]
    cluster["properties"]["properties"] |= {
        "allocationState": "Resizing" if pool.resizing else "Steady",
        "allocationStateTransitionTime": timestamp(pool.resized),
        "currentNodeCount": len(pool.current),
        "targetNodeCount": pool.target,
        "nodeStateCounts": {f"{state}NodeCount": len(pool.having(state)) for state in NODE_STATES},
        "errors": errors or None,
    }


@routes.post(WS + "/computes/{name}/listNodes")
async def _list_nodes(request: web.Request) -> web.Response:
    cluster = resources.require(request.app[CLOUD], f"{workspace_id(request)}/computes/{request.match_info['name']}")
    public = cluster["properties"]["properties"]["enableNodePublicIp"]
    nodes = [
        {
            "nodeId": node.id,
            "nodeState": node.state,
            "privateIpAddress": "127.0.0.1",
            "publicIpAddress": "127.0.0.1" if public else None,
            "port": 50000 + index,
            **({"runId": node.run.name} if node.run else {}),
        }
        for index, node in enumerate(request.app[SCHEDULER].clusters.declare(cluster).nodes)
    ]
    return web.json_response({"computeType": "AmlCompute", "nodes": nodes, "nextLink": None})


@routes.post("/local/evict")
async def _evict(request: web.Request) -> web.Response:
    """Take away one node that is at work: the one named, or the last of a job's or a cluster's."""
    asked, scheduler = await bodies.read(request), request.app[SCHEDULER]
    for pool in scheduler.clusters.pools.values():
        for node in reversed(pool.nodes):
            if run := node.run:
                names = {"cluster": [pool.name], "job": [run.name, *run.parents], "node": [node.id]}
                if all(value in names.get(key, ()) for key, value in asked.items()):
                    node.become("preempted")
                    scheduler.commands.preempt(run)
                    return web.json_response({"cluster": pool.name, "job": run.name, "node": node.id})
    wanted = "".join(f" for {key} {value}" for key, value in asked.items())
    raise invalid(f"No node is at work{wanted}.")


@routes.get(_REGION + "/usages")
async def _usages(request: web.Request) -> web.Response:
    cloud = request.app[CLOUD]
    held = quota.held(cloud, request.match_info["region"])

    def usage(kind: str, name: str, title: str, current: int, limit: int) -> Document:
        return {
            "id": f"/subscriptions/{SUBSCRIPTION}/usages/{name}",
            "type": f"{_ML}/{kind}/usages",
            "name": {"value": name, "localizedValue": title},
            "currentValue": current,
            "limit": limit,
            "unit": "Count",
        }

    low, low_limit = held.pop(quota.LOW_PRIORITY, 0), quota.limit(cloud.switches, quota.LOW_PRIORITY)
    limits = _dedicated_limits(cloud)
    found = [
        usage(
            "totalCores/dedicatedCores",
            "TotalDedicatedCores",
            "Total Cluster Dedicated Regional vCPUs",
            held.total(),
            sum(limits.values()),
        ),
        usage(
            "totalCores/lowPriorityCores",
            "TotalLowPriorityCores",
            "Total Cluster Low Priority Regional vCPUs",
            low,
            low_limit,
        ),
        *(
            usage("vmFamily/dedicatedCores", family, f"{family} Cluster Dedicated vCPUs", held[family], limit)
            for family, limit in limits.items()
        ),
    ]
    return page(request, found, dict)


@routes.get(_REGION + "/quotas")
async def _quotas(request: web.Request) -> web.Response:
    cloud = request.app[CLOUD]
    found = [
        {"id": f"{workspace['id']}/quotas/{family}", "name": {"value": family}, "limit": limit, "unit": "Count"}
        for workspace in cloud.resources.where("$.type", WORKSPACE)
        if workspace["location"] == request.match_info["region"].lower()
        for family, limit in _dedicated_limits(cloud).items()
    ]
    return page(request, found, dict)


@routes.get(_REGION + "/vmSizes")
async def _sizes(_request: web.Request) -> web.Response:
    return web.json_response({"value": [*map(_size, SIZES.values())]})


@routes.get("/retail/prices")
async def _public_prices(request: web.Request) -> web.Response:
    """Azure's public price list, which needs no sign-in."""
    if request.app[CLOUD].switches.get("public_prices") is False:
        raise CloudError(403, "Forbidden", "The network does not allow this host.")
    asked = dict(re.findall(r"(\w+) eq '([^']*)'", request.query.get("$filter", "")))
    if asked.keys() != {"serviceName", "priceType", "armRegionName", "armSkuName"}:
        raise unsupported("prices other than those of one size in one region")
    size = find_size(asked["armSkuName"])
    products = {"Linux": [""], "Windows": [" Windows", " Cloud Services"]}
    meters = [
        {
            "currencyCode": "USD",
            "retailPrice": price["retailPrice"],
            "productName": f"Virtual Machines Series{product}",
            "skuName": asked["armSkuName"] + " Low Priority" * (price["vmTier"] == "LowPriority"),
            "unitOfMeasure": "1 Hour",
        }
        for price in (_size(size)["estimatedVMPrices"]["values"] if size else [])
        for product in products[price["osType"]]
    ]
    return web.json_response({"BillingCurrency": "USD", "Items": meters, "NextPageLink": None, "Count": len(meters)})


def _dedicated_limits(cloud: Cloud) -> dict[str, int]:
    switches = cloud.switches
    return {size.family: quota.limit(switches, size.family) for size in SIZES.values()}


def _size(size: Size) -> Document:
    price = size.vcpus * _CORE_PRICE + size.gpus * _GPU_PRICE
    prices = [
        {"retailPrice": round(price * share * surcharge, 4), "osType": system, "vmTier": tier}
        for system, surcharge in (("Windows", 2), ("Linux", 1))
        for tier, share in (("LowPriority", _LOW_PRIORITY_SHARE), ("Standard", 1))
    ]
    return {
        "name": size.name,
        "family": size.family,
        "vCPUs": size.vcpus,
        "gpus": size.gpus,
        "memoryGB": size.vcpus * 4.0,
        "lowPriorityCapable": True,
        "supportedComputeTypes": ["AmlCompute"],
        "estimatedVMPrices": {"billingCurrency": "USD", "unitOfMeasure": "OneHour", "values": prices},
    }
