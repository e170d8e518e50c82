"""Each test has two forms: one on the local cloud, and one marked `live` that `--subscription` allows."""

import signal

import pytest
import yaml

import jobs
from tests.live.stack import CLUSTERS, SIZE, Stack

NOTICE = """
This deploys a new resource group to subscription {subscription} in {location}, runs jobs on
three {size} nodes for about an hour, and deletes the group. Expect it to cost less than 2 USD.
Type the subscription's id to go on: """
ANSWERS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--subscription", help="run the tests marked `live` in this Azure subscription")
    parser.addoption("--location", default="eastus", help="their region")


def pytest_terminal_summary(terminalreporter, config):
    if _subscription(config):
        terminalreporter.section("What Azure did")
        for question, answer in config.stash.get(ANSWERS, {}).items():
            terminalreporter.line(f"{question}: {answer}")


def _subscription(config):
    return config.getoption("subscription", None)


@pytest.fixture(scope="session", autouse=True)
def _loopback_only(request):
    if not _subscription(request.config):
        request.getfixturevalue("_loopback_only")


@pytest.fixture(scope="session", params=["local", pytest.param("azure", marks=pytest.mark.live)])
def stack(request, tmp_path_factory):
    subscription = _subscription(request.config)
    if (request.param == "azure") != bool(subscription):
        pytest.skip("`make test-live` runs these on Azure, and `make test` on the local cloud")
    if subscription:
        location = request.config.getoption("location")
        if input(NOTICE.format(subscription=subscription, location=location, size=SIZE)).strip() != subscription:
            pytest.exit("nothing was deployed")
        for name in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(name, signal.default_int_handler)  # Clean up, as after Ctrl-C.
        made = Stack.on_azure(tmp_path_factory.mktemp("live") / "project", subscription, location)
        print(f"If this run is killed, delete the resource group whose name starts with gpuyard-{made.name}.")
    else:
        made = Stack.local(request.getfixturevalue("project")({}))
    try:
        made.deploy(CLUSTERS)
        yield made
    finally:
        made.remove()


@pytest.fixture(scope="session")
def workspace(stack):
    return stack.workspace


@pytest.fixture(scope="session")
def answers(request):
    """For questions to which any answer is right. A run on Azure prints them at its end."""
    return request.config.stash.setdefault(ANSWERS, {})


@pytest.fixture(scope="session")
def submit(workspace, tmp_path_factory):
    def submit(job, files=None, send=jobs.submit):
        folder = tmp_path_factory.mktemp("job")
        for name, text in {"job.yml": yaml.safe_dump(job), **(files or {})}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        return send(workspace, jobs.load(folder / "job.yml"))

    return submit
