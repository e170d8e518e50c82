"""Averaging an array over all ranks, through rank 0."""

import os
import socket
import time
from multiprocessing.connection import Connection

import numpy as np

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def meet() -> list[Connection]:
    """Rank 0's links to all the others, or another rank's link to it."""
    if SIZE == 1:
        return []
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if RANK == 0:
        with socket.create_server(address) as server:
            return [_link(server.accept()[0]) for _ in range(SIZE - 1)]
    for _ in range(3000):
        try:
            return [_link(socket.create_connection(address))]
        except ConnectionRefusedError:  # Rank 0 is still starting.
            time.sleep(0.1)
    raise TimeoutError("rank 0 did not answer within five minutes")


def average(links: list[Connection], values: np.ndarray) -> np.ndarray:
    if RANK != 0:
        links[0].send_bytes(values.tobytes())
        return np.frombuffer(links[0].recv_bytes())
    mean = np.mean([values, *(np.frombuffer(link.recv_bytes()) for link in links)], axis=0)
    for link in links:
        link.send_bytes(mean.tobytes())
    return mean


def _link(peer: socket.socket) -> Connection:
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each step waits 80 ms for TCP to fill a packet.
    return Connection(peer.detach())
