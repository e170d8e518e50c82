import time


def until(predicate, timeout=120):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.1)
    return value
