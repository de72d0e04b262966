"""The hub's own client, against a hub on loopback that answers everything with one status."""

import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import SkipTest

import pytest

from benchfleet.scheduler.child.errors import failure_for
from tests.support.commands import QUICK, query


def only_loopback(host, *arguments, look_up=socket.getaddrinfo, **keywords):
    if host != "127.0.0.1":
        pytest.fail(f"it reached for {host}")
    return look_up(host, *arguments, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "status"), [(429, "not_run"), (503, "not_run"), (404, "skipped")]
)
def test_only_an_answer_that_lasts_skips_the_model(monkeypatch, tmp_path, answer, status):
    pytest.importorskip("transformers")
    from huggingface_hub import constants

    from benchfleet.model_zoo.models._families import upstream_hub

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = partial(
            upstream_hub.hf_hub_download, endpoint=address, cache_dir=tmp_path, token=False
        )
        monkeypatch.setattr(upstream_hub, "hf_hub_download", download)
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda _: None)
        with pytest.raises(SkipTest) as raised, upstream_hub._from_the_hub("made-up/model"):
            pass
        server.shutdown()
    failure = failure_for(raised.value)
    assert (failure.status, str(answer) in failure.message) == (status, True)


def test_resume_tries_a_download_again(local, zoo, tmp_path):
    once = f"""
        import urllib.error
        if not os.path.exists("{tmp_path}/tried"):
            open("{tmp_path}/tried", "w").close()
            raise urllib.error.HTTPError("weights.pt", 503, "Service Unavailable", None, None)
    """
    zoo.add("downloads", init=once)
    assert local.run("--zoo", zoo, *QUICK, "--workers=1", cwd=tmp_path).returncode == 3
    (row,) = query(tmp_path / "results")
    assert (row["status"], row["failure"]) == ("not_run", "unavailable")
    assert local.run("--zoo", zoo, *QUICK, "--workers=1", "--resume", cwd=tmp_path).returncode == 0
    assert [row["status"] for row in query(tmp_path / "results")] == ["ok"]
