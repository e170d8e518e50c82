import textwrap

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file below the test's own folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)

    def save(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return name

    return save
