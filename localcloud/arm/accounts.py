"""Storage accounts, as ARM sees them."""

import base64
import secrets

from localcloud.arm import ids, resources
from localcloud.arm.kinds import ACCOUNT, CONTAINER, SHARE
from localcloud.cloud import Cloud
from localcloud.errors import CloudError
from localcloud.state import Document


def install(cloud: Cloud) -> None:
    async def create_services(account: Document) -> None:
        if not cloud.secrets(account["id"]):
            keys = [base64.b64encode(secrets.token_bytes(64)).decode() for _ in range(2)]
            cloud.state.table("secrets").put(account["id"], {"keys": keys})
        for service in {"FileStorage": ["file"], "BlockBlobStorage": ["blob"]}.get(account["kind"], ["blob", "file"]):
            if cloud.resources.get(service_id := f"{account['id']}/{service}Services/default") is None:
                await resources.put(cloud, service_id, {})

    async def add_endpoints(account: Document) -> None:
        name = account["name"]
        account["properties"]["primaryEndpoints"] = {"blob": f"{cloud.blob}/{name}/", "file": f"{cloud.file}/{name}/"}

    async def check_container(container: Document) -> None:
        public = container["properties"]["publicAccess"] != "None"
        if public and not _account_of(cloud, container)["properties"]["allowBlobPublicAccess"]:
            raise CloudError(409, "PublicAccessNotPermitted", "Public access is not permitted on this storage account.")

    async def check_share(share: Document) -> None:
        least, most = (100, 102_400) if _account_of(cloud, share)["kind"] == "FileStorage" else (1, 5120)
        if not least <= share["properties"]["shareQuota"] <= most:
            raise CloudError(400, "InvalidHeaderValue", f"The quota must be from {least} to {most} GiB.")

    cloud.after_put[ACCOUNT].insert(0, create_services)
    cloud.on_read[ACCOUNT].append(add_endpoints)
    cloud.before_put[CONTAINER].append(check_container)
    cloud.before_put[SHARE].append(check_share)


def list_keys(cloud: Cloud, account: Document) -> Document:
    keys = enumerate(cloud.secrets(account["id"])["keys"], 1)
    return {"keys": [{"keyName": f"key{number}", "value": key, "permissions": "FULL"} for number, key in keys]}


def _account_of(cloud: Cloud, store: Document) -> Document:
    return resources.require(cloud, ids.parse(ids.parse(store["id"]).owner).owner)
