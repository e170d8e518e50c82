"""ARM's HTTP surface, for every kind alike."""

import uuid
from typing import Any

from aiohttp import web

from localcloud.arm import accounts, clusters, ids, people, resources, workspaces
from localcloud.arm.kinds import ACCOUNT, COMPUTE, DATASTORE
from localcloud.cloud import CLOUD, Cloud
from localcloud.errors import CloudError, unsupported
from localcloud.identity import SUBSCRIPTION
from localcloud.state import Document

PAGE = 20
_ACTIONS = {
    f"{ACCOUNT}/listKeys".lower(): accounts.list_keys,
    f"{DATASTORE}/listSecrets".lower(): workspaces.list_secrets,
}


def install(app: web.Application) -> None:
    for service in (accounts, clusters, people, workspaces):
        service.install(app[CLOUD])
    app.router.add_get("/operations/{id}", _operation)
    anything = "/subscriptions/{path:.*}"
    app.add_routes([web.get(anything, _get), web.put(anything, _put), web.patch(anything, _patch)])
    app.add_routes([web.delete(anything, _delete), web.post(anything, _post)])


async def _get(request: web.Request) -> web.Response:
    cloud, path = request.app[CLOUD], ids.parse(request.path)
    if path.type == ids.SUBSCRIPTION:
        return web.json_response({"id": path.text, "subscriptionId": SUBSCRIPTION, "displayName": "Local cloud"})
    if path.is_resource:
        resources.kind_of(path)
        return web.json_response(await resources.present(cloud, resources.require(cloud, path.text)))
    owner = resources.require_owner(cloud, path)
    if path.name == "resources":
        found = [item for item in cloud.resources.below(owner) if "location" in item and item["type"] != ids.GROUP]
        found = [item for item in found if item["type"].count("/") == 1]
    else:
        resources.kind_of(path)
        found = cloud.resources.children(path.text)
    if request.query.get("isDefault", "").lower() == "true":
        found = [item for item in found if item["properties"].get("isDefault")]
    skip = int(request.query.get("$skip", 0))
    more = str(request.url.update_query({"$skip": skip + PAGE})) if skip + PAGE < len(found) else None
    page = [await resources.present(cloud, item) for item in found[skip : skip + PAGE]]
    return web.json_response({"value": page, "nextLink": more})


async def _put(request: web.Request) -> web.Response:
    return await _store(request, await request.json())


async def _patch(request: web.Request) -> web.Response:
    return await _store(request, _merged(resources.require(request.app[CLOUD], request.path), await request.json()))


async def _store(request: web.Request, body: Document) -> web.Response:
    cloud, path = request.app[CLOUD], ids.parse(request.path)
    if not path.is_resource:
        raise CloudError(405, "MethodNotAllowed", f"{path.type} is a collection.")
    existed = cloud.resources.get(path.text) is not None
    document = await resources.present(cloud, await resources.put(cloud, path.text, body))
    return web.json_response(document, status=200 if existed else 201, headers=_polling(cloud, path))


async def _delete(request: web.Request) -> web.Response:
    cloud, path = request.app[CLOUD], ids.parse(request.path)
    headers = _polling(cloud, path)
    if cloud.resources.get(path.text) is None:
        return web.Response(status=204)
    if resources.kind_of(path).type == COMPUTE and request.query.get("underlyingResourceAction") == "Detach":
        raise unsupported("detaching a cluster")
    await resources.delete(cloud, path.text, purge=request.query.get("forceToPurge", "").lower() == "true")
    return web.Response(status=202 if headers else 200, headers=headers)


async def _post(request: web.Request) -> web.Response:
    cloud, path = request.app[CLOUD], ids.parse(request.path)
    action = _ACTIONS.get(path.type.lower())
    if action is None:
        raise unsupported(f"the action {path.type}")
    return web.json_response(action(cloud, resources.require(cloud, path.owner)))


async def _operation(_request: web.Request) -> web.Response:
    return web.json_response({"status": "Succeeded", "percentComplete": 100.0})


def _polling(cloud: Cloud, path: ids.ArmPath) -> dict[str, str]:
    url = f"{cloud.arm}/operations/{uuid.uuid4()}?api-version=2025-12-01"
    return {"Azure-AsyncOperation": url} if resources.kind_of(path).slow else {}


def _merged(old: Any, change: Any) -> Any:
    if isinstance(old, dict) and isinstance(change, dict):
        return old | {key: _merged(old.get(key), value) for key, value in change.items()}
    return change
