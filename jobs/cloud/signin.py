"""Tokens for Azure, from azure-identity's default chain."""

from __future__ import annotations

import logging
from functools import cache
from typing import TYPE_CHECKING

from jobs.problems import ServiceError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential


@cache
def _chain() -> TokenCredential:
    from azure.identity import DefaultAzureCredential

    # It would otherwise print a page about every source that it tried.
    logging.getLogger("azure.identity").addHandler(logging.NullHandler())
    return DefaultAzureCredential()


def azure_token(scope: str) -> AccessToken:
    from azure.core.exceptions import ClientAuthenticationError

    try:
        return _chain().get_token(scope)
    except ClientAuthenticationError as error:
        raise ServiceError("you are not signed in to Azure, or the sign-in has expired", "run `az login`") from error
