"""What is examined: a stack's config file, what it has deployed, or both."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs.cloud.endpoints import LOCAL_SUBSCRIPTION
from jobs.cloud.pulumi_cli import LOCAL
from jobs.cloud.stack import chosen_stack, find_platform
from jobs.documents import yamlfile
from jobs.nested import dig
from jobs.outputs import Platform
from jobs.problems import GpuyardError, InputError, Location


@dataclass(frozen=True)
class Demand:
    """The most that a cluster may ask of the quota."""

    size: str
    nodes: int
    spot: bool


@dataclass(frozen=True, kw_only=True)
class Subject:
    stack: str
    file: Path | None
    config: dict[str, Any]
    platform: Platform | None
    absence: str | None = None
    """Why there is no `platform`."""

    @property
    def location(self) -> str | None:
        configured = str(self.config.get("azure-native:location") or "").lower().replace(" ", "")
        return (self.platform and self.platform.location) or configured or None

    @property
    def private(self) -> bool:
        return dig(self.config, "gpuyard:network", "private") is True

    @property
    def clusters(self) -> dict[str, Demand]:
        """As the next `up` would make them. Judging the config is left to `pulumi preview`."""
        if self.file is None and self.platform:
            return {name: Demand(item.size, item.max_nodes, item.spot) for name, item in self.platform.clusters.items()}
        written = {name: _mapping(item) for name, item in _mapping(self.config.get("gpuyard:clusters")).items()}
        if self.private:
            size = self.config["gpuyard:network"].get("imageBuilderSize", "Standard_D4s_v3")
            written["image-builder"] = {"size": size, "maxNodes": 1}
        return {
            name: Demand(item["size"], item["maxNodes"], item.get("spot") is True)
            for name, item in written.items()
            if isinstance(item.get("size"), str) and isinstance(item.get("maxNodes"), int)
        }

    def subscription(self) -> str:
        """Its ARM id, found as Pulumi's provider finds it."""
        if self.platform:
            return self.platform.subscription
        chosen = LOCAL_SUBSCRIPTION if self.stack == LOCAL else self.config.get("azure-native:subscriptionId")
        chosen = chosen or os.environ.get("ARM_SUBSCRIPTION_ID") or _azure_cli_subscription()
        if not re.fullmatch(r"[0-9a-fA-F-]{36}", str(chosen)):
            fix = "run `az login`, or `pulumi config set azure-native:subscriptionId ID`"
            raise InputError("no subscription is chosen by its id", fix)
        return f"/subscriptions/{chosen}"


def find_subject(stack: str | None) -> Subject:
    stack = chosen_stack(stack)
    file = _config_file(stack) if stack else None
    if stack is None or file is None:
        platform = find_platform(stack)
        return Subject(stack=platform.stack, file=None, config={}, platform=platform)
    config = dig(yamlfile.load(file).data, "config")
    if not isinstance(config, dict):
        raise InputError("there is no `config:` mapping", "see Pulumi.dev.yaml for an example", Location(str(file)))
    # In a project called gpuyard, Pulumi takes our keys without their namespace too.
    config = {key if ":" in key else f"gpuyard:{key}": value for key, value in config.items()}
    try:
        return Subject(stack=stack, file=file, config=config, platform=find_platform(stack))
    except GpuyardError as error:
        return Subject(stack=stack, file=file, config=config, platform=None, absence=error.message)


def _config_file(stack: str) -> Path | None:
    # A stack's full name is ORGANIZATION/PROJECT/STACK.
    if not (match := re.fullmatch(r"(?:[\w.-]+/){0,2}([\w.-]+)", stack)):
        return None
    name = Path(LOCAL if stack == LOCAL else "", f"Pulumi.{match[1]}.yaml")
    files = (folder / name for folder in (Path.cwd(), *Path.cwd().parents))
    return next((Path(os.path.relpath(file)) for file in files if file.is_file()), None)


def _azure_cli_subscription() -> str | None:
    if az := shutil.which("az"):
        command = [az, "account", "show", "--query", "id", "--output", "tsv"]
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace").stdout.strip()
    return None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
