"""One HTTPS request to a storage account, over a pool of connections that many threads share."""

from collections.abc import Mapping
from typing import NamedTuple

import urllib3
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from jobs.data.access import NO_ANSWER, Refusal
from jobs.data.pool import WORKERS


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Wire:
    def __init__(self, url: str, ca: str | None) -> None:
        context = urllib3.util.create_urllib3_context()
        context.load_verify_locations(ca or DEFAULT_CA_BUNDLE_PATH)
        timeout = urllib3.Timeout(connect=15, read=90)
        self._pool = urllib3.PoolManager(maxsize=WORKERS, ssl_context=context, timeout=timeout, retries=False)

    def send(self, method: str, url: str, headers: dict[str, str], body: bytes | None) -> Reply:
        try:
            reply = self._pool.urlopen(method, url, body=body, headers=headers, redirect=False, decode_content=False)
        except urllib3.exceptions.HTTPError:
            raise Refusal(None, NO_ANSWER) from None
        return Reply(reply.status, reply.headers, reply.data)
