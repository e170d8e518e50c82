"""Open MPI's launcher, kept to this machine."""

import ctypes
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_PIDFD_GETFD = 438


def mpirun(prefix: Path, processes: int) -> list[str | Path]:
    """The start of the command. Ranks talk through shared memory."""
    placement = ["-n", str(processes), "--map-by", ":OVERSUBSCRIBE", "--bind-to", "none"]
    transport = ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
    return [prefix / "bin/mpirun", "--allow-run-as-root", "--stdin", "none", *placement, *transport]


def confine(pid: int) -> None:
    """Tie a running mpirun's ports to loopback, where the system lets a parent do so.

    It listens on every interface for other hosts' daemons, asks them for no secret, and has no option against that.
    """
    if sys.platform != "linux":
        return
    with suppress(OSError, psutil.Error), os.fdopen(os.pidfd_open(pid), "rb", buffering=0) as process:
        for port in psutil.Process(pid).net_connections("tcp"):
            if port.status == psutil.CONN_LISTEN:
                shared = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process.fileno(), port.fd, 0)
                if shared >= 0:
                    with socket.socket(fileno=shared) as listener:
                        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
