"""What lies at a place that a user has named."""

from dataclasses import dataclass
from itertools import islice

from jobs.cloud.workspace import Workspace
from jobs.data import assets
from jobs.data.receiving import Folder, Origin
from jobs.data.store import Store
from jobs.data.stores import datastores, open_store
from jobs.data.tree import Keep, is_partial, keep_all
from jobs.data.unpacker import Pack
from jobs.data.uris import DataUri, as_prefix, parse_place
from jobs.data.versions import RESERVED, find_version, history, is_reserved
from jobs.problems import InputError, Notify, silent, suggest

_KINDS = {"AzureBlob": "container", "AzureFile": "share"}


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    kind: str
    """`file` or `folder`; for a datastore, `container` or `share`."""
    size: int | None = None


@dataclass(frozen=True)
class Edition:
    version: int
    packed: bool
    uri: str


def locate(workspace: Workspace, text: str) -> DataUri:
    """`STORE/PATH`, a datastore URI or a data asset."""
    if not assets.is_asset(text):
        return parse_place(text)
    asset = assets.find_asset(workspace, text)
    if asset is None:
        raise InputError(f"the workspace has no data asset {text}", "make one with `gpuyard data push --register NAME`")
    place = assets.place_of(asset)
    if place is None:
        raise InputError(f"{text} is outside the workspace's datastores")
    return place


def contents(store: Store, path: str, keep: Keep, number: int | None = None) -> Origin:
    """The files at a path: plain ones, or those of a version that it stands for or lies within."""
    above, version = path, find_version(store, path, number)
    if version is None:
        plain = Folder(store, path, keep)
        while not plain.names and above and version is None:
            above = above.rstrip("/").rpartition("/")[0]
            version = find_version(store, above)
        if version is None:
            return plain
    inside = path[len(above) :].lstrip("/")
    return Pack(store, version, keep, inside) if version.packed else Folder(store, version.folder + inside, keep)


def nothing_at(store: Store, place: DataUri) -> InputError:
    parent, slash, base = place.path.rstrip("/").rpartition("/")
    siblings = islice(store.list(parent + slash, deep=False, page=1000), 1000)
    names = [entry.name[len(parent + slash) :].rstrip("/") for entry in siblings if not is_reserved(entry.name)]
    fix = "check any --include and --exclude" if base in names else suggest(base, names) if names else None
    return InputError(f"there are no files at {place.datastore}/{place.path}", fix)


def ls(workspace: Workspace, text: str | None = None, *, deep: bool = False, notify: Notify = silent) -> list[Item]:
    """The files and folders at a place, as a job or a pull would see them; or without a place, the datastores."""
    if text is None:
        return [Item(name, _KINDS.get(kind, kind)) for name, kind in sorted(datastores(workspace).items())]
    place = locate(workspace, text)
    store = open_store(workspace, place.datastore, notify=notify)
    prefix = as_prefix(place.path)
    listed = () if find_version(store, place.path) else store.list(prefix, deep=deep)
    sizes = {entry.name[len(prefix) :]: entry.size for entry in listed}
    if not sizes:
        found = contents(store, place.path, keep_all)
        sizes = {name: found.size(name) for name in found.names} | {f"{name}/": 0 for name in found.folders}
    if not sizes and place.path:
        raise nothing_at(store, place)
    shown = {_shorten(name, deep): size for name, size in sizes.items() if not is_partial(name)}
    return [
        Item(name, "folder") if name.endswith("/") else Item(name, "file", size)
        for name, size in sorted(shown.items())
        if name and (size or f"{name}/" not in shown)
    ]


def editions(workspace: Workspace, text: str, *, notify: Notify = silent) -> list[Edition]:
    """The versions that were pushed to a path with `pack` or `register`."""
    place = locate(workspace, text)
    store = open_store(workspace, place.datastore, notify=notify)
    versions = history(store, as_prefix(place.path).partition(RESERVED)[0])
    return [Edition(number, item.packed, str(DataUri(place.datastore, item.folder))) for number, item in versions]


def _shorten(name: str, deep: bool) -> str:
    if is_reserved(name):
        return name.partition(RESERVED)[0]
    return name if deep else "".join(name.partition("/")[:2])
