"""Log files, sent to the job's artifacts as they grow."""

from dataclasses import dataclass
from pathlib import Path

from localcloud.node.fetching import Remote
from localcloud.storage.client import CHUNK

IMAGE_BUILD = "azureml-logs/20_image_build_log.txt"
RUNTIME = "system_logs/lifecycler/lifecycler.log"

_MOST_APPENDS = 49_000
"""An append blob takes 50,000."""


@dataclass
class _Progress:
    size: int = 0
    appends: int = 0


class Logs:
    def __init__(self, folder: Path, artifacts: Remote) -> None:
        self.folder = folder
        self._artifacts = artifacts
        self._sent: dict[str, _Progress] = {}

    def begin(self, name: str) -> None:
        """Create a log. It replaces the one that an earlier attempt left in storage."""
        if name not in self._sent:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).touch()
            self._sent[name] = _Progress()

    def write(self, name: str, line: str) -> None:
        self.begin(name)
        with (self.folder / name).open("a", encoding="utf-8", errors="replace") as file:
            print(line, file=file)

    def send(self) -> None:
        for name, sent in list(self._sent.items()):
            end = (self.folder / name).stat().st_size
            if end < sent.size or sent.appends >= _MOST_APPENDS:
                sent.size = sent.appends = 0
            with (self.folder / name).open("rb") as file:
                file.seek(sent.size)
                while sent.size < end or not sent.appends:
                    block = file.read(CHUNK)
                    self._artifacts.client.append((self._artifacts / name).path, block, sent.size)
                    sent.size += len(block)
                    sent.appends += 1
                    if not block:
                        break
