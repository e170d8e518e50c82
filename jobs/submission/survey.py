"""Reads of the live platform, each made once however many jobs need it. Nothing here writes."""

import re

from jobs.cloud.workspace import Workspace, path
from jobs.clusters.prices import Offer, cluster_offers
from jobs.clusters.quota import Limit, limits_in
from jobs.clusters.state import ClusterState, get_cluster
from jobs.data.packing import Resolved, resolve_input
from jobs.data.store import Store
from jobs.data.stores import open_store
from jobs.data.uris import DataUri, is_datastore_uri, parse
from jobs.problems import InputError, suggest
from jobs.submission.secrets import has_secret
from jobs.threads import once
from jobs.tracking.job import Job
from jobs.warmth.holding import placeholders

_PATTERN = re.compile(r"[*?]|\$\{\{")
_NOUNS = {"data": "data asset", "models": "model", "environments": "environment", "components": "component"}


class Survey:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @once
    def cluster(self, name: str) -> ClusterState | None:
        """None for another kind of compute, such as an instance."""
        body = self.workspace.find(path("computes", name))
        if body is None:
            return get_cluster(self.workspace, name)
        return ClusterState.from_arm(body) if body["properties"].get("computeType") == "AmlCompute" else None

    @once
    def offers(self) -> dict[str, Offer]:
        return cluster_offers(self.workspace)

    @once
    def limits(self, route: str) -> list[Limit]:
        return limits_in(self.workspace.pages(self.workspace.regional(route)), self.workspace.id)

    @once
    def placeholders(self) -> list[Job]:
        return placeholders(self.workspace)

    @once
    def asset(self, collection: str, name: str, version: str | None) -> str:
        """The ARM id of a version; with None, of the newest."""
        versions = path(collection, name, "versions")
        if version is None:
            page = self.workspace.find(versions, query={"$orderBy": "createdtime desc", "$top": "1"})
            found = page and next(iter(page.get("value") or []), None)
        else:
            found = self.workspace.find(f"{versions}/{path(version)}")
        if found:
            return str(found["id"])
        names = [item["name"] for item in self.workspace.pages(collection)]
        if version is None or name not in names:
            raise InputError(f"the workspace has no {_NOUNS[collection]} {name!r}", suggest(name, names))
        known = ", ".join(item["name"] for item in self.workspace.get(versions).get("value") or [])
        raise InputError(f"{_NOUNS[collection]} {name!r} has no version {version}", f"use @latest, or one of {known}")

    @once
    def datastore(self, name: str) -> str:
        """Its type."""
        if found := self.workspace.find(path("datastores", name)):
            return str(found["properties"]["datastoreType"])
        names = [item["name"] for item in self.workspace.pages("datastores")]
        raise InputError(f"the workspace has no datastore {name!r}", suggest(name, names))

    @once
    def holds(self, uri: DataUri) -> bool | None:
        """None where that cannot be told."""
        return self._store(uri.datastore).exists(uri.path) if self._can_list(uri) and uri.path else None

    @once
    def data(self, uri: str) -> Resolved | None:
        """The version behind a data set that was packed or registered."""
        return resolve_input(self.workspace, uri) if not is_datastore_uri(uri) or self._can_list(parse(uri)) else None

    @once
    def has_secret(self, name: str) -> bool:
        return has_secret(self.workspace, name)

    @once
    def _store(self, datastore: str) -> Store:
        return open_store(self.workspace, datastore, patient=False)

    def _can_list(self, uri: DataUri) -> bool:
        return self.datastore(uri.datastore) in ("AzureBlob", "AzureFile") and not _PATTERN.search(uri.path)
