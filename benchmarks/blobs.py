"""The blob storage behind the mock service: small blobs in memory, in one account."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from aiohttp import web

ACCOUNT = "bench"
_TIME = "Fri, 01 Jan 2027 00:00:00 GMT"
_PAGE = 5000


@dataclass
class Blob:
    data: bytes
    metadata: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        digest = hashlib.md5(self.data).digest()
        self.md5, self.etag = base64.b64encode(digest).decode(), f"0x{digest.hex()[:16].upper()}"

    def headers(self) -> dict[str, str]:
        return {"ETag": f'"{self.etag}"', "Last-Modified": _TIME, "x-ms-blob-type": "BlockBlob", **self.metadata}


async def answer(request: web.Request, blobs: dict[str, Blob], name: str) -> web.Response:
    """`name` and the keys of `blobs` are `container/path`."""
    operation = request.query.get("comp")
    metadata = {key.lower(): value for key, value in request.headers.items() if key.lower().startswith("x-ms-meta-")}
    if operation == "list":
        return _listing(request, blobs, name.rstrip("/") + "/")
    if request.method == "PUT" and operation is None:
        blobs[name] = Blob(await request.read(), metadata)
        return web.Response(status=201, headers=blobs[name].headers() | {"Content-MD5": blobs[name].md5})
    if operation not in (None, "metadata"):
        raise web.HTTPBadRequest(text=f"the mock has no blob operation {operation}")
    if name not in blobs:
        return web.Response(status=404, headers={"x-ms-error-code": "BlobNotFound"})
    blob = blobs[name]
    if request.method == "PUT":
        blob.metadata = metadata
        return web.Response(headers=blob.headers())
    wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("x-ms-range") or request.headers.get("Range", ""))
    if not wanted:
        return web.Response(body=blob.data, headers=blob.headers() | {"Content-MD5": blob.md5})
    start, end = int(wanted[1]), min(int(wanted[2] or len(blob.data)), len(blob.data) - 1)
    if start > end:
        return web.Response(status=416, headers={"x-ms-error-code": "InvalidRange"})
    headers = {"Content-Range": f"bytes {start}-{end}/{len(blob.data)}", "x-ms-blob-content-md5": blob.md5}
    return web.Response(status=206, body=blob.data[start : end + 1], headers=blob.headers() | headers)


def _listing(request: web.Request, blobs: dict[str, Blob], container: str) -> web.Response:
    prefix, marker = (container + request.query.get(key, "") for key in ("prefix", "marker"))
    size = int(request.query.get("maxresults", _PAGE))
    names = sorted(name for name in blobs if name.startswith(prefix) and name >= marker)
    items = "".join(
        f"<Blob><Name>{escape(name.removeprefix(container))}</Name><Properties><Last-Modified>{_TIME}</Last-Modified>"
        f"<Etag>{blob.etag}</Etag><Content-Length>{len(blob.data)}</Content-Length>"
        f"<Content-Type>application/octet-stream</Content-Type><Content-MD5>{blob.md5}</Content-MD5>"
        "<BlobType>BlockBlob</BlobType></Properties><Metadata/></Blob>"
        for name in names[:size]
        for blob in [blobs[name]]
    )
    following = escape(names[size].removeprefix(container)) if len(names) > size else ""
    body = f"<EnumerationResults><Blobs>{items}</Blobs><NextMarker>{following}</NextMarker></EnumerationResults>"
    return web.Response(text='<?xml version="1.0" encoding="utf-8"?>' + body, content_type="application/xml")
