"""The region's VM sizes and their list prices. Prices are estimates: they know nothing of discounts, disks or tax."""

from dataclasses import dataclass
from typing import Any

from jobs.cloud.workspace import Workspace
from jobs.problems import Notify, ServiceError, silent


@dataclass(frozen=True, kw_only=True)
class Offer:
    size: str
    family: str
    vcpus: int
    gpus: int
    dedicated: float | None
    """Price of one Linux node for one hour; None when the service gives none."""
    spot: float | None
    currency: str

    def price(self, spot: bool) -> float | None:
        return self.spot if spot else self.dedicated


def offers(workspace: Workspace) -> dict[str, Offer]:
    """By size name in lower case. This needs a role on the subscription, which a practitioner may lack: 403."""
    return {item["name"].lower(): _offer(item) for item in workspace.pages(workspace.regional("vmSizes"))}


def offers_if_allowed(workspace: Workspace, notify: Notify = silent) -> dict[str, Offer]:
    try:
        return offers(workspace)
    except ServiceError as error:
        if error.status != 403:
            raise
        notify("prices are unknown: your roles do not allow reading the region's VM sizes")
        return {}


def money(amount: float | None, currency: str | None) -> str:
    if amount is None:
        return "unknown"
    figure = "<0.01" if 0 < amount < 0.005 else f"{amount:,.2f}"
    return f"{figure} {currency or ''}".rstrip()


def _offer(item: dict[str, Any]) -> Offer:
    estimate = item.get("estimatedVMPrices") or {}
    # A price of 0 stands for none: no node is free.
    prices = {
        price.get("vmTier"): price.get("retailPrice") or None
        for price in estimate.get("values") or []
        if price.get("osType") == "Linux"
    }
    # Which of these two a low-priority cluster is billed at is not documented, so take the higher.
    spot = [price for tier in ("LowPriority", "Spot") if (price := prices.get(tier))]
    return Offer(
        size=item["name"],
        family=item.get("family") or "",
        vcpus=item.get("vCPUs") or 0,
        gpus=item.get("gpus") or 0,
        dedicated=prices.get("Standard"),
        spot=max(spot, default=None),
        currency=estimate.get("billingCurrency") or "USD",
    )
