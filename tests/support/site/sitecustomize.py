"""Keeps a Python process on loopback. On PYTHONPATH, it covers the tests' child processes too."""

import socket
import sys

_resolve = socket.getaddrinfo


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    return host in (None, "", "localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit())


def _getaddrinfo(host, *args, **options):
    # Not every resolver knows that *.localhost is this machine, and the others would ask DNS.
    return _resolve("127.0.0.1" if isinstance(host, str) and host.endswith(".localhost") else host, *args, **options)


def _guard(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if not _is_loopback(host):
        raise RuntimeError(f"tests may talk to loopback only, not to {host}")


socket.getaddrinfo = _getaddrinfo
sys.addaudithook(_guard)
