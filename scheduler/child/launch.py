"""The script that a worker runs: `python launch.py CONTROL_FD`."""

import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

PRIVATE_NAME = "_benchfleet"


def main() -> None:
    folder = Path(__file__).resolve().parent
    # Python put this folder first, where our modules would shadow a model's own.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = sys.modules[PRIVATE_NAME] = ModuleType(PRIVATE_NAME)
    package.__path__ = [str(folder.parents[1])]
    protocol = importlib.import_module(f"{PRIVATE_NAME}.scheduler.child.protocol")
    if tree := os.environ.pop(protocol.TREE_VARIABLE, None):
        own_tree = importlib.import_module(f"{PRIVATE_NAME}.scheduler.child.model.own_tree")
        own_tree.enter(protocol.TreePlace(**json.loads(tree)))
    importlib.import_module(f"{PRIVATE_NAME}.scheduler.child.parent").serve(int(sys.argv.pop()))


if __name__ == "__main__":
    main()
