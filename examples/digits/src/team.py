"""Averaging an array over all ranks, through rank 0."""

import os
import time
from multiprocessing.connection import Client, Connection, Listener

import numpy as np

RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def meet() -> list[Connection]:
    """Rank 0's links to all the others, or another rank's link to it."""
    if SIZE == 1:
        return []
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if RANK == 0:
        with Listener(address, backlog=SIZE) as listener:
            return [listener.accept() for _ in range(SIZE - 1)]
    for _ in range(3000):
        try:
            return [Client(address)]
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
