"""The request that Microsoft's client would send for a job file, recorded with no network.

It uses private names of azure-ai-ml, whose version is pinned for that reason.
"""

import base64
import contextlib
import io
import json
import logging
import re
import time
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import requests
from azure.ai.ml import MLClient, load_job
from azure.ai.ml._artifacts import _artifact_utilities
from azure.ai.ml.entities._load_functions import load_schedule
from azure.core.credentials import AccessToken
from azure.core.pipeline.transport import RequestsTransport
from urllib3 import HTTPResponse

SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
WORKSPACE = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/rg/providers/Microsoft.MachineLearningServices/workspaces/ws"
NEWEST = "777"


class Sent(BaseException):
    """Carries the final PUT out of the client, past its own handlers."""


class Credential:
    def get_token(self, *scopes, **options):
        claims = json.dumps({"aud": "https://ml.azure.com", "oid": "me", "tid": "us"}).encode()
        parts = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in (b'{"alg":"none"}', claims, b"x"))
        return AccessToken(".".join(parts), int(time.time()) + 3600)


class Recorder(requests.adapters.BaseAdapter):
    """Answers as a workspace would, and keeps each asset that is registered and each path that is uploaded."""

    container = file_system = "store"

    def __init__(self):
        self.assets = {}
        self.uploads = []

    def upload(self, source, name=None, version=None, **options):
        self.uploads.append(Path(source).resolve())
        place = f"UPLOAD{len(self.uploads) - 1}"
        return {"name": name, "version": version, "remote path": place, "indicator file": place}

    def send(self, request, **options):
        path = urlsplit(request.url).path
        body = json.loads(request.body) if request.body else None
        if request.method == "PUT" and re.search(r"/(jobs|schedules)/[^/]+$", path):
            raise Sent(body)
        response = requests.Response()
        response.status_code, response.request, response.url = 200, request, request.url
        response.headers["Content-Type"] = "application/json"
        content = json.dumps(self.answer(request.method, path, body)).encode()
        response.raw = HTTPResponse(io.BytesIO(content), preload_content=False)
        return response

    def answer(self, method, path, body):
        collection, *rest = path.removeprefix(WORKSPACE).strip("/").split("/")
        if method == "PUT":
            self.assets[path] = body["properties"]
            return resource(path, **body["properties"])
        if path.endswith("/startPendingUpload"):
            credential = {"credentialType": "SAS", "sasUri": "https://account.blob.invalid/store?sig=x"}
            blob = {"blobUri": "https://account.blob.invalid/store", "credential": credential}
            return {"blobReferenceForConsumption": blob}
        if not collection:
            return resource(path, workspaceId="1", discoveryUrl="https://api.invalid/discovery") | {"location": "here"}
        if collection == "computes":
            return resource(path, computeType="AmlCompute", properties={})
        if collection == "datastores":
            store = {"accountName": "account", "containerName": "store", "endpoint": "invalid", "protocol": "https"}
            return resource(path, datastoreType="AzureBlob", credentials={"credentialsType": "None"}, **store)
        version = {
            "dataType": "uri_folder",
            "dataUri": "https://x.invalid/x",
            "tags": {},
            "image": "x",
            "modelUri": "x",
        }
        version |= {"flavors": {}, "modelType": "custom_model", "componentSpec": REGISTERED_COMPONENT}
        if rest[-1] == "versions":
            return {"value": [] if collection == "codes" else [resource(f"{path}/{NEWEST}", **version)]}
        return resource(path, latestVersion=NEWEST, **version)

    def close(self):
        pass


REGISTERED_COMPONENT = {"name": "x", "version": NEWEST, "type": "command", "command": "x", "environment": "azureml:x:1"}


def resource(path, **properties):
    return {"id": path, "name": path.rsplit("/", 1)[1], "systemData": {}, "properties": properties}


def request_for(path, is_schedule=False):
    """The body of the final PUT, and the recorder that saw what came before it."""
    recorder = Recorder()
    session = requests.Session()
    session.trust_env = False
    session.mount("https://", recorder)
    transport = RequestsTransport(session=session, session_owner=False)
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    with (
        contextlib.chdir(path.parent),
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch.dict(
            "os.environ", AZURE_ML_DISABLE_ON_DISK_CACHE="true", AZURE_ML_COMPONENT_REGISTRATION_MAX_WORKERS="1"
        ),
        mock.patch.object(_artifact_utilities, "_update_metadata"),
        mock.patch.object(_artifact_utilities, "get_storage_client", return_value=recorder),
    ):
        options = {"transport": transport, "enable_telemetry": False, "show_progress": False, "retry_total": 0}
        client = MLClient(Credential(), SUBSCRIPTION, "rg", "ws", **options)
        try:
            if is_schedule:
                client.schedules.begin_create_or_update(load_schedule(path))
            else:
                client.jobs.create_or_update(load_job(path))
        except Sent as sent:
            return sent.args[0], recorder
    raise AssertionError("the client sent no job")
