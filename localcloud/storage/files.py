"""The part of the Azure Files protocol that copies, lists, renames and deletes."""

import base64
import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import urlsplit
from xml.sax.saxutils import quoteattr

from aiohttp import web

from localcloud.access import DELETE_FILE, READ_FILE, WRITE_FILE
from localcloud.cloud import Cloud
from localcloud.errors import CloudError, unsupported
from localcloud.state import Document
from localcloud.storage import containers
from localcloud.storage.calls import FILE, Call, Front, tags, xml
from localcloud.storage.client import CHUNK
from localcloud.storage.permission import Need, authorize
from localcloud.storage.shares import Share

_READ, _WRITE, _CREATE = Need(READ_FILE, "r"), Need(WRITE_FILE, "w"), Need(WRITE_FILE, "cw")
_NEEDS = {
    **dict.fromkeys(["GET", "HEAD", "GET metadata", "HEAD metadata", "GET directory", "HEAD directory"], _READ),
    **dict.fromkeys(["PUT range", "PUT properties", "PUT metadata", "PUT rename"], _WRITE),
    **dict.fromkeys(["PUT directory properties", "PUT directory metadata"], _WRITE),
    **dict.fromkeys(["PUT", "PUT directory"], _CREATE),
    **dict.fromkeys(["DELETE", "DELETE directory"], Need(DELETE_FILE, "d")),
    "GET directory list": Need(READ_FILE, "l"),
}
_CONTENT = (
    "Content-Type",
    "Content-Encoding",
    "Content-Language",
    "Content-MD5",
    "Content-Disposition",
    "Cache-Control",
)
_META = "x-ms-meta-"
_CREATED, _WRITTEN = "x-ms-file-creation-time", "x-ms-file-last-write-time"


class Files:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._front = Front(cloud, FILE)
        self._shares: dict[str, Share] = {}

    async def drop(self, resource: Document) -> None:
        self._share(resource).drop()
        del self._shares[resource["id"]]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        call = self._front.read(request.host, request.method, request.raw_path, request.headers)
        if call.level != "o" and (not call.container or "restype" in call.query):
            return await containers.manage(self._cloud, call)
        if call.operation not in _NEEDS:
            raise unsupported(f"the file operation '{call.operation}'")
        if "x-ms-copy-source" in call.headers or "sharesnapshot" in call.query:
            raise unsupported("copies or snapshots of files")
        authorize(self._cloud, call, _NEEDS[call.operation])
        if (request.content_length or 0) > CHUNK:
            raise CloudError(413, "RequestBodyTooLarge", "The request body is too large: the limit is 4 MiB.")
        body = await request.content.readexactly(request.content_length or 0)
        share = self._share(containers.find(self._cloud, call))
        if call.method in ("PUT", "DELETE"):
            return self._change(call, share, body)
        entry = share.get(_path(call), folder="restype" in call.query)
        if call.operation == "GET directory list":
            return _list(call, share, entry)
        if call.operation == "GET":
            return await _download(request, call, share, entry)
        return web.Response(
            headers=_describe(entry) | ({"Content-Length": str(entry["size"])} if call.operation == "HEAD" else {})
        )

    def _change(self, call: Call, share: Share, body: bytes) -> web.Response:
        path, status = _path(call), 200
        match call.operation:
            case "PUT":
                if call.header("x-ms-type") != "file" or body:
                    raise _invalid("x-ms-type or Content-Length")
                if share.find(path):
                    authorize(self._cloud, call, _WRITE)
                entry, status = share.make_file(path, _size(call), _content(call) | _metadata(call) | _times(call)), 201
            case "PUT directory":
                entry, status = share.make_folder(path, _metadata(call) | _times(call)), 201
            case "PUT range":
                entry, status = _write(call, share, share.get(path, folder=False), body), 201
            case "PUT rename":
                replace = call.headers.get("x-ms-file-rename-replace-if-exists", "").lower() == "true"
                entry = share.get(self._source(call), folder=False)
                entry = _with(entry, _metadata(call), _is_metadata) if _metadata(call) else entry
                entry = share.rename(_with(entry, _times(call, entry)), path, replace=replace)
            case "PUT metadata" | "PUT directory metadata":
                entry = share.save(
                    _with(share.get(path, folder="restype" in call.query), _metadata(call), _is_metadata)
                )
            case "PUT properties" | "PUT directory properties":
                entry = _set_properties(call, share, share.get(path, folder="restype" in call.query))
            case _:
                share.delete(share.get(path, folder="restype" in call.query))
                return web.Response(status=202)
        return web.Response(status=status, headers=_version(entry))

    def _source(self, call: Call) -> str:
        url = urlsplit(call.header("x-ms-file-rename-source"))
        source = self._front.read(url.netloc, "DELETE", f"{url.path}?{url.query}", call.headers)
        if source.scope != call.scope:
            raise _invalid("x-ms-file-rename-source")
        if "sig" in call.query:  # The source is taken away, so it needs a signature of its own.
            authorize(self._cloud, source, _WRITE)
        return _path(source, "x-ms-source-allow-trailing-dot")

    def _share(self, resource: Document) -> Share:
        if resource["id"] not in self._shares:
            self._shares[resource["id"]] = Share(self._cloud, resource)
        return self._shares[resource["id"]]


def _path(call: Call, switch: str = "x-ms-allow-trailing-dot") -> str:
    """Unless told otherwise, Azure silently drops the dots that end a name."""
    path = call.name.strip("/")
    return path if call.headers.get(switch, "").lower() == "true" else re.sub(r"(?<=[^./])\.+(?=/|$)", "", path)


def _write(call: Call, share: Share, entry: Document, body: bytes) -> Document:
    start, end = _range(call) or (0, None)
    if call.header("x-ms-write") != "update":
        raise unsupported("clearing a range")
    if end is None or end - start != len(body):
        raise _invalid("x-ms-range")
    if end > entry["size"]:
        raise _out_of_range()
    if call.headers.get("Content-MD5", None) not in (None, _md5(body) if "Content-MD5" in call.headers else None):
        raise CloudError(400, "Md5Mismatch", "The MD5 value specified did not match the one calculated by the server.")
    kept = call.headers.get(_WRITTEN, "").lower() == "preserve"
    return share.write(entry if kept else _with(entry, {_WRITTEN: _now()}), start, body)


def _set_properties(call: Call, share: Share, entry: Document) -> Document:
    entry = _with(entry, _times(call, entry))
    if "x-ms-content-length" in call.headers and not entry["folder"]:
        return share.resize(_with(entry, _content(call)), _size(call))
    return share.save(_with(entry, _content(call), _CONTENT.__contains__))  # Those not sent again are cleared.


async def _download(request: web.Request, call: Call, share: Share, entry: Document) -> web.StreamResponse:
    headers, size = _describe(entry), entry["size"]
    start, end = _range(call) or (0, None)
    end = min(end or size, size)
    with share.place(entry).open("rb") as stream:
        if ranged := _range(call):
            if start >= end:
                raise _out_of_range()
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            if whole := headers.pop("Content-MD5", None):
                headers["x-ms-content-md5"] = whole
            if call.headers.get("x-ms-range-get-content-md5") == "true":
                if end - start > CHUNK:
                    raise _invalid("x-ms-range-get-content-md5")
                stream.seek(start)
                headers["Content-MD5"] = _md5(stream.read(end - start))
        response = web.StreamResponse(status=206 if ranged else 200, headers=headers)
        response.content_length = end - start
        await response.prepare(request)
        stream.seek(start)
        while chunk := stream.read(min(2**20, end - stream.tell())):
            await response.write(chunk)
        response.force_close() if stream.tell() < end else None
        return response


def _list(call: Call, share: Share, folder: Document) -> web.Response:
    prefix, marker = call.query.get("prefix", ""), call.query.get("marker", "")
    named = ((entry["path"].rpartition("/")[2], entry) for entry in share.children(folder))
    found = [(name, entry) for name, entry in named if name.lower().startswith(prefix.lower()) and name >= marker]
    page, rest = found[: call.page_size], found[call.page_size :]
    included, items = call.query.get("include", "").lower(), []
    for name, entry in page:
        kind, version = "Directory" if entry["folder"] else "File", _version(entry)
        properties = "" if entry["folder"] else tags(Content_Length=entry["size"])
        if "timestamps" in included:
            written = version[_WRITTEN]
            properties += tags(CreationTime=version[_CREATED], LastAccessTime=written, LastWriteTime=written)
            properties += tags(ChangeTime=version["x-ms-file-change-time"], Last_Modified=version["Last-Modified"])
        if "etag" in included:
            properties += tags(Etag=version["ETag"])
        items.append(f"<{kind}>{tags(Name=name)}<Properties>{properties}</Properties></{kind}>")
    return xml(
        f"<EnumerationResults ServiceEndpoint={quoteattr(call.endpoint)} ShareName={quoteattr(call.container)}"
        f" DirectoryPath={quoteattr(folder['path'])}>{tags(Prefix=prefix, Marker=marker)}"
        f"<Entries>{''.join(items)}</Entries>{tags(NextMarker=rest[0][0] if rest else '')}</EnumerationResults>"
    )


def _with(entry: Document, headers: dict[str, str], dropping: Callable[[str], bool] = lambda _: False) -> Document:
    return entry | {
        "headers": {name: value for name, value in entry["headers"].items() if not dropping(name)} | headers
    }


def _is_metadata(header: str) -> bool:
    return header.lower().startswith(_META)


def _metadata(call: Call) -> dict[str, str]:
    found = {_META + name[len(_META) :]: value for name, value in call.headers.items() if _is_metadata(name)}
    if not all(name.removeprefix(_META).isidentifier() for name in found):
        raise CloudError(400, "InvalidMetadata", "The metadata specified is invalid.")
    return found


def _content(call: Call) -> dict[str, str]:
    return {name: value for name in _CONTENT if (value := call.headers.get(f"x-ms-{name}"))}


def _times(call: Call, old: Document | None = None) -> dict[str, str]:
    times = {}
    for name in (_CREATED, _WRITTEN):
        value = call.headers.get(name, "preserve" if old else "now")
        if value.lower() == "now":
            times[name] = _now()
        elif re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,7})?Z", value):
            times[name] = value
        elif value.lower() != "preserve":
            raise _invalid(name)
    return times


def _version(entry: Document) -> dict[str, str]:
    changed = _iso(entry["changed"] / 1e9)
    return {
        "ETag": f'"0x{entry["changed"] // 100:X}"',
        "Last-Modified": formatdate(entry["changed"] / 1e9, usegmt=True),
        "x-ms-file-change-time": changed,
        "x-ms-file-attributes": "Directory" if entry["folder"] else "Archive",
        **{name: entry["headers"].get(name, changed) for name in (_CREATED, _WRITTEN)},
    }


def _describe(entry: Document) -> dict[str, str]:
    kind = {} if entry["folder"] else {"x-ms-type": "File", "Content-Type": "application/octet-stream"}
    return {**kind, **entry["headers"], **_version(entry)}


def _now() -> str:
    return _iso(datetime.now(UTC).timestamp())


def _iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}0Z"


def _size(call: Call) -> int:
    size = call.header("x-ms-content-length")
    if not re.fullmatch(r"[0-9]{1,13}", size) or int(size) > 4 * 2**40:
        raise _invalid("x-ms-content-length")
    return int(size)


def _range(call: Call) -> tuple[int, int | None] | None:
    """The first byte, and the one after the last."""
    if not (text := call.headers.get("x-ms-range") or call.headers.get("Range")):
        return None
    if not (match := re.fullmatch(r"bytes=([0-9]{1,19})-([0-9]{0,19})", text)):
        raise _invalid("x-ms-range")
    return int(match[1]), int(match[2]) + 1 if match[2] else None


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def _invalid(header: str) -> CloudError:
    return CloudError(400, "InvalidHeaderValue", f"The value of an HTTP header is not in the correct format: {header}.")


def _out_of_range() -> CloudError:
    return CloudError(416, "InvalidRange", "The range specified is invalid for the current size of the resource.")
