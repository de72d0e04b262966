"""Where ranks listen, and how long a stranger may keep a link waiting."""

import socket
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from benchfleet.scheduler.worker import links
from benchfleet.scheduler.worker.errors import InfrastructureFault
from benchfleet.scheduler.worker.ranks.host import RankHost

# The length of a message, and then only a part of it.
HALF_A_GREETING = b"\0\0\0\x20ab"


@pytest.fixture(autouse=True)
def short_deadline(monkeypatch):
    monkeypatch.setattr(links, "_CONNECT_TIMEOUT_S", 0.2)


@pytest.mark.parametrize("greeting", [b"", HALF_A_GREETING])
def test_a_worker_hangs_up_on_a_peer_that_stalls(greeting):
    served = []
    with (
        closing(links.LinkListener("127.0.0.1", b"key", served.append)) as listener,
        socket.create_connection(listener.address, timeout=30) as peer,
    ):
        peer.sendall(greeting)
        while peer.recv(1024):
            pass
    assert served == []


def test_a_lead_gives_up_on_a_peer_that_stalls():
    with socket.create_server(("127.0.0.1", 0)) as server:
        peers = []

        def stall():
            peers.append(server.accept()[0])
            peers[0].sendall(HALF_A_GREETING)

        threading.Thread(target=stall).start()
        with pytest.raises(InfrastructureFault, match="rank 1: cannot reach its worker"):
            links.connect(1, server.getsockname(), b"key")
        peers[0].close()


def test_ranks_of_one_host_use_loopback_though_their_node_has_another_address(
    pair_of_workers, monkeypatch
):
    def on_a_cluster(host, place=RankHost.place):
        return replace(place(host), address="127.0.0.2", interface="no-such-interface")

    monkeypatch.setattr(RankHost, "place", on_a_cluster)
    show = """
    import psutil
    print(*{one.laddr.ip for one in psutil.Process().net_connections()}, os.environ["MASTER_ADDR"])
    """
    row = pair_of_workers.measure(init=show)
    assert row.status == "ok", row.reason
    assert {line for line in pair_of_workers.outcome.log.splitlines() if "127.0" in line} == {
        f"[rank {rank}] 127.0.0.1 127.0.0.1" for rank in (0, 1)
    }
