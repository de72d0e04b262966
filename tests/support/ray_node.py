"""Joins a node to a loopback cluster, as ray.cluster_utils does, and stays until it is killed.

`ray start --address` refuses to, under the setting that keeps Ray on loopback.
"""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

PORTS = {"min_worker_port": 0, "max_worker_port": 0, "node_manager_port": 0}

if __name__ == "__main__":
    parameters = RayParams(**json.loads(sys.argv[1]), **PORTS, include_log_monitor=False)
    parameters.dashboard_agent_listen_port = None
    node = Node(parameters, head=False, spawn_reaper=False)
    print("Ray runtime started", flush=True)
    signal.pause()
