"""Where a component's resources go."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

import pulumi

from components import naming


class Placement(TypedDict):
    resource_group_name: pulumi.Input[str]
    location: str
    tags: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Site:
    """A resource group, the region for what goes into it, and the tags that all of it carries."""

    group_id: pulumi.Input[str]
    location: str
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def group_name(self) -> pulumi.Output[str]:
        return segment(self.group_id, 4)

    @property
    def placement(self) -> Placement:
        return {"resource_group_name": self.group_name, "location": self.location, "tags": self.tags}

    def unique(self, name: str, *, limit: int, hyphens: bool = True) -> pulumi.Output[str]:
        group_id = pulumi.Output.from_input(self.group_id)
        return group_id.apply(lambda known: naming.unique(name, known, limit=limit, hyphens=hyphens))


def segment(resource_id: pulumi.Input[str], index: int) -> pulumi.Output[str]:
    """A part of `/subscriptions/2/resourceGroups/4/providers/Namespace/type/8`."""
    return pulumi.Output.from_input(resource_id).apply(lambda known: known.split("/")[index])
