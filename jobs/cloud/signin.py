"""Tokens for Azure: in GitHub Actions through OIDC, elsewhere from azure-identity's default chain."""

from __future__ import annotations

import logging
import os
from functools import cache
from typing import TYPE_CHECKING

from jobs.problems import ServiceError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

_URL, _TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
_WORKFLOW_FIX = (
    "in the workflow, give the job `permissions: id-token: write` and set AZURE_CLIENT_ID and AZURE_TENANT_ID in its "
    "`env`; a sign-in by azure/login cannot get new tokens after 5 minutes"
)


def in_github_actions() -> bool:
    """Whether this is a workflow that can sign in through OIDC."""
    return all(os.environ.get(name) for name in (_URL, _TOKEN, "AZURE_CLIENT_ID", "AZURE_TENANT_ID"))


def github_assertion() -> str:
    """A new one each time, since each lasts only 5 minutes."""
    import requests
    from urllib3 import Retry

    with requests.Session() as session:
        retry = Retry(4, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504))
        session.mount(os.environ[_URL], requests.adapters.HTTPAdapter(max_retries=retry))
        try:
            headers = {"Authorization": f"Bearer {os.environ[_TOKEN]}"}
            query = {"audience": "api://AzureADTokenExchange"}
            reply = session.get(os.environ[_URL], params=query, headers=headers, timeout=30)
            reply.raise_for_status()
            return str(reply.json()["value"])
        except (requests.RequestException, KeyError, TypeError):
            raise ServiceError("GitHub gave this workflow no OIDC token", _WORKFLOW_FIX) from None


def azure_token(scope: str) -> AccessToken:
    from azure.core.exceptions import AzureError, ClientAuthenticationError

    try:
        return _credential().get_token(scope)
    except ClientAuthenticationError as error:
        if _uses_oidc():
            fix = "check AZURE_CLIENT_ID and AZURE_TENANT_ID, and that the identity trusts this branch or environment"
            raise ServiceError(f"Azure refused this workflow's sign-in: {error.message}", fix) from error
        fix = _WORKFLOW_FIX if os.environ.get("GITHUB_ACTIONS") == "true" else "run `az login`"
        raise ServiceError("you are not signed in to Azure, or the sign-in has expired", fix) from error
    except AzureError as error:
        raise ServiceError("no answer from Azure's sign-in service", "check your network") from error


def _uses_oidc() -> bool:
    return in_github_actions() and not os.environ.get("AZURE_CLIENT_SECRET")


@cache
def _credential() -> TokenCredential:
    from azure.identity import ClientAssertionCredential, DefaultAzureCredential

    # It would otherwise print a page about every source that it tried.
    logging.getLogger("azure.identity").addHandler(logging.NullHandler())
    if _uses_oidc():
        return ClientAssertionCredential(os.environ["AZURE_TENANT_ID"], os.environ["AZURE_CLIENT_ID"], github_assertion)
    return DefaultAzureCredential()
