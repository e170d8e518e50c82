import pytest


@pytest.mark.parametrize(
    ("method", "path", "body"), [("GET", "", None), ("POST", "/listNodes", None), ("PATCH", "", {})]
)
def test_every_kind_of_request_is_sent_again_when_its_reply_is_cut(cloud, method, path, body):
    workspace = cloud.workspace

    with cloud.switches(cut=0.15):
        replies = [workspace.call(method, f"computes/cpu{path}", body) for _ in range(30)]

    assert all(replies)
