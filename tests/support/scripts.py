"""Runs scripts in processes that cannot import benchfleet, and have torch imported already."""

import ast
import json
import os
import runpy
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def script_runner():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-Pu", __file__], **pipes) as server:

        def run(script):
            print(json.dumps(str(Path(script).absolute())), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            return code, Path(f"{script}.log").read_text()

        yield run


def _serve():
    import torch._dynamo  # noqa: F401

    sys.modules["benchfleet"] = None
    for line in sys.stdin:
        script = json.loads(line)
        if (child := os.fork()) == 0:
            log = os.open(f"{script}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(log, 1)
            os.dup2(log, 2)
            # Or the script would start Python again to set them.
            statements = ast.parse(Path(script).read_text()).body
            assigned = (one for one in statements if isinstance(one, ast.Assign))
            variables = next(one for one in assigned if ast.unparse(one).startswith("VARIABLES"))
            os.environ.update(ast.literal_eval(variables.value))
            _run_and_exit(script)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _run_and_exit(script):
    """With Python's exit codes, but not the second that it takes to unload torch."""
    code = 0
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException as error:
        code = error.code if isinstance(getattr(error, "code", None), int) else 1
        if code:
            traceback.print_exc()
    os._exit(code)


if __name__ == "__main__":
    _serve()
