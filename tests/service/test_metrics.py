import pytest

from tests.service.azureml import refusal


@pytest.fixture
def run(ml):
    return ml.run(ml.command("true"))["runId"]


def mlflow(ml, route):
    return ml.rest.service("mlflow/v2.0", f"api/2.0/mlflow/{route}")


def log(ml, run, **batch):
    return ml.rest.post(mlflow(ml, "runs/log-batch"), {"run_id": run, **batch})


def test_a_long_history_comes_in_pages(ml, run):
    log(ml, run, metrics=[{"key": "loss", "value": step / 2, "step": step} for step in range(1200)])
    url = mlflow(ml, f"metrics/get-history?run_id={run}&metric_key=loss")

    first = ml.rest.get(url)
    second = ml.rest.get(f"{url}&page_token={first['next_page_token']}")

    assert [point["step"] for point in first["metrics"] + second["metrics"]] == list(range(1200))
    assert "next_page_token" not in second


def test_a_parameter_cannot_change_and_metric_names_are_limited(ml, run):
    log(ml, run, params=[{"key": "lr", "value": "1"}], metrics=[{"key": f"m{n}", "value": 1} for n in range(50)])

    assert "cannot be changed" in str(refusal(log, ml, run, params=[{"key": "lr", "value": "2"}]))
    assert "at most 50" in str(refusal(log, ml, run, metrics=[{"key": "another", "value": 1}]))
    assert refusal(log, ml, run, metrics=[{"key": "m0", "value": "high"}]).status == 400


def test_what_is_not_implemented_is_named(ml):
    assert "MLflow's runs/search" in str(refusal(ml.rest.post, mlflow(ml, "runs/search"), {}))
