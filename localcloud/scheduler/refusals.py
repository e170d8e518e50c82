"""How Azure ML says no. Raised while a job runs, the same error becomes the job's own."""

from localcloud.errors import CloudError


def invalid(message: str) -> CloudError:
    return CloudError(400, "UserError", message)


def missing(what: str) -> CloudError:
    return CloudError(404, "UserError", f"{what} was not found.")
