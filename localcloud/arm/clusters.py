"""A cluster's settings, filled in and respelled as Azure does. Its nodes are the scheduler's."""

from datetime import timedelta

import isodate

from jobs.sizes import replacement
from localcloud.cloud import Cloud
from localcloud.documents import Document
from localcloud.errors import CloudError, unsupported
from localcloud.resource_types import COMPUTE

_DEFAULTS = {"osType": "Linux", "subnet": None, "errors": None, "enableNodePublicIp": True, "vmPriority": "Dedicated"}


def install(cloud: Cloud) -> None:
    cloud.before_put[COMPUTE].insert(0, _complete)


async def _complete(compute: Document) -> None:
    properties = compute["properties"]
    if properties.get("computeType") != "AmlCompute":
        raise unsupported(f"the compute type {properties.get('computeType')}")
    if compute.get("identity", {}).get("type", "").count("Assigned") > 1:
        raise CloudError(400, "BadRequest", "A cluster has a system-assigned identity or user-assigned ones, not both.")
    nodes = properties["properties"] = _DEFAULTS | properties["properties"]
    if replacement(nodes["vmSize"]):
        raise CloudError(400, "BadRequest", f"{nodes['vmSize']} is not supported in region {compute['location']}.")
    nodes["vmSize"] = nodes["vmSize"].upper()
    if nodes.get("remoteLoginPortPublicAccess", "NotSpecified") == "NotSpecified":
        nodes["remoteLoginPortPublicAccess"] = "Disabled" if nodes["subnet"] else "Enabled"
    if not nodes["enableNodePublicIp"] and not nodes["subnet"]:
        raise CloudError(400, "BadRequest", "Nodes without public addresses need a virtual network.")
    scale = nodes["scaleSettings"]
    if not 0 <= scale.setdefault("minNodeCount", 0) <= scale["maxNodeCount"]:
        raise CloudError(400, "BadRequest", "minNodeCount must be from 0 to maxNodeCount.")
    try:
        idle: timedelta = isodate.parse_duration(scale.get("nodeIdleTimeBeforeScaleDown") or "PT2M")
    except ValueError:
        raise CloudError(400, "BadRequest", "nodeIdleTimeBeforeScaleDown is not an ISO 8601 duration.") from None
    scale["nodeIdleTimeBeforeScaleDown"] = isodate.duration_isoformat(idle) if idle else "PT0S"
    properties["computeLocation"] = compute["location"]
