"""Switches that make the cloud misbehave on purpose, the network faults among them, and a disk that is really full."""

import random
import shutil
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from localcloud.cloud import CLOUD, Cloud
from localcloud.errors import CloudError


def _number(most: float = float("inf")) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and 0 <= value <= most


def _counts(value: Any) -> bool:
    return all(type(count) is int and count >= 0 for count in (value.values() if isinstance(value, dict) else [value]))


SWITCHES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "throttle": ("a fraction of requests from 0 to 1", _number(1)),
    "fail": ("a fraction of requests from 0 to 1", _number(1)),
    "cut": ("a fraction of requests from 0 to 1", _number(1)),
    "role_delay": ("seconds", _number()),
    "allocation_seconds": ("seconds", _number()),
    "quota": ("cores, or a map from family to cores", _counts),
    "unusable": ("a number of nodes, or a map from cluster to that", _counts),
    "preemption": ("requeue or fail", lambda value: value in ("requeue", "fail")),
    "python": ("the path of an interpreter", lambda value: isinstance(value, str)),
    "public_prices": ("true or false", lambda value: isinstance(value, bool)),
    "allow_setup": ("true or false", lambda value: isinstance(value, bool)),
}


def install(app: web.Application) -> None:
    app.router.add_patch("/local/switches", _set_switches)


async def _set_switches(request: web.Request) -> web.Response:
    """A null turns a switch off."""
    cloud, changes = request.app[CLOUD], await request.json()
    for name, value in changes.items():
        if name not in SWITCHES:
            raise CloudError(400, "UnknownSwitch", f"There is no switch '{name}'. There are {', '.join(SWITCHES)}.")
        meaning, valid = SWITCHES[name]
        if value is not None and not valid(value):
            raise CloudError(400, "InvalidSwitch", f"The switch '{name}' takes {meaning}.")
    switches = {name: value for name, value in (cloud.switches | changes).items() if value is not None}
    cloud.state.table("settings").put("switches", switches)
    return web.json_response(switches)


def network(cloud: Cloud, *, busy_status: int) -> Middleware:
    """Throttles, fails or cuts a share of requests. ARM throttles with 429 and storage with 503."""
    chance = random.Random(0)
    busy_code = "TooManyRequests" if busy_status == 429 else "ServerBusy"

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        switches = cloud.switches
        # The cloud's own parts talk to its listeners too, and Azure's internals are not what is being rehearsed.
        if request.path.startswith("/local/") or request.headers.get("User-Agent") == "localcloud":
            return await handler(request)
        if chance.random() < switches.get("throttle", 0):
            raise CloudError(busy_status, busy_code, "Too many requests. Try again shortly.", {"Retry-After": "1"})
        if chance.random() < switches.get("fail", 0):
            raise CloudError(500, "InternalError", "The server met an internal error. Try again.")
        response = await handler(request)
        if chance.random() < switches.get("cut", 0) and request.transport:
            request.transport.abort()  # The work is done, but the caller never learns of it.
        return response

    return middleware


def full_disk(cloud: Cloud, *, status: int) -> Middleware:
    """Names the cause, with a `status` that clients do not retry. SQLite and Azurite each fail in their own way."""

    def check() -> None:
        if shutil.disk_usage(cloud.home.local).free < 2**20:
            raise CloudError(status, "LocalDiskFull", f"No space left on the disk that holds {cloud.home.local}.")

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await handler(request)
        except Exception as error:
            if not isinstance(error, CloudError) or error.status >= 500:
                check()
            raise
        if response.status >= 500 and not response.prepared:
            check()
        return response

    return middleware
