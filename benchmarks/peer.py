"""Microsoft's client, set up for the mock service. Only its endpoint and credential differ from ordinary use."""

import json
import os
from pathlib import Path

from azure.ai.ml import MLClient
from azure.core.credentials import AccessToken

_connection = json.loads(Path(os.environ["GPUYARD_CONNECTION"]).read_bytes())
_, _, _subscription, _, _group, *_, _workspace = _connection["workspace"].split("/")
_ENDPOINTS = ("azure_portal", "resource_manager", "active_directory", "aml_resource_id", "registry_discovery_endpoint")


class _StaticCredential:
    def get_token(self, *_scopes: str, **_options: object) -> AccessToken:
        return AccessToken(next(iter(_connection["tokens"].values())), _connection["expires"])


client = MLClient(
    _StaticCredential(),
    _subscription,
    _group,
    _workspace,
    cloud="Mock",
    cloud_metadata=dict.fromkeys(_ENDPOINTS, _connection["arm"] + "/") | {"storage_endpoint": _connection["suffix"]},
    enable_telemetry=False,
    show_progress=False,
)
