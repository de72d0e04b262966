"""The warm parent: pays for imports and the toolchain once, then forks a process for each case.

It never touches an accelerator or runs a model, since neither CUDA nor OpenMP survives a fork.
"""

import ctypes
import faulthandler
import gc
import json
import os
import random
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from typing import NoReturn, get_type_hints

from ...schemas.doubts import Doubt
from ...schemas.evidence import Environment
from ...schemas.failure import Failure
from ...schemas.reduction import ModelListing
from . import private, warming
from .compiler import autotuning
from .errors import failure_for
from .protocol import Exit, NewCase, NewTwin, RankProtocol, WarmUp

_MAX_REQUEST = 1 << 16
_PR_SET_CHILD_SUBREAPER = 36
_BALLAST: list[bytes] = []
_CACHE_VARIABLES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "MIOPEN_USER_DB_PATH",
    "SYCL_CACHE_DIR",
    "NEO_CACHE_DIR",
)
_REPLY_MODULES = {one.__module__ for one in (Exit, Environment, Doubt, Failure, ModelListing)}


def serve(control_fd: int) -> None:
    control = socket.socket(fileno=control_fd)
    control.set_inheritable(False)
    point_caches_at(f"{tempfile.gettempdir()}/parent-cache")
    request = WarmUp(**json.loads(control.recv(_MAX_REQUEST)))
    # Imports make many objects and little garbage, and collecting takes a fifth of their time.
    gc.disable()
    _answer(control, partial(warming.warm, request, point_caches_at))
    # Otherwise each child's collector would walk, and so copy, every page of the parent.
    gc.freeze()
    gc.enable()
    _take_requests(control)


def _take_requests(control: socket.socket) -> None:
    while True:
        message, fds, _, _ = socket.recv_fds(control, _MAX_REQUEST, 2)
        if not message:
            return
        fields = json.loads(message)
        request = NewCase(**fields) if "fork" in fields else NewTwin(**fields)
        if (isinstance(request, NewCase) and not request.fork) or (pid := os.fork()) == 0:
            control.close()
            if isinstance(request, NewTwin):
                _become_twin(socket.socket(fileno=fds[0]), request)
            _become_case_process(fds[0], fds[1], request)
        for fd in fds:
            os.close(fd)
        if isinstance(request, NewCase):
            control.sendall(_line({"reply": Exit("case", _exit_code_of(pid))}))
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _exit_code_of(pid: int) -> int:
    """Twins that have ended, and a twin's orphans, are reaped on the way."""
    while (ended := os.wait())[0] != pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def _become_twin(control: socket.socket, request: NewTwin) -> NoReturn:
    try:
        control.set_inheritable(False)
        if sys.platform == "linux":
            # Its cases' orphans stay below it, and so are told from those of another twin.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        _answer(control, partial(_prepare_twin, request))
        _take_requests(control)
    finally:
        os._exit(0)


def _prepare_twin(request: NewTwin) -> int | None:
    if request.shuffles:
        chance = random.SystemRandom()
        # Small blocks fill some of the heap's holes, and a large one moves its top.
        sizes = [int(2 ** chance.uniform(3, 14)) for _ in range(chance.randrange(2000))]
        _BALLAST.extend(map(bytes, [*sizes, chance.randrange(1 << 17, 1 << 21)]))
    if request.libraries:
        from .compiler.backends import ignore_the_models_own_compiling
        from .model.preloading import preload

        ignore_the_models_own_compiling()
        gc.disable()
        if not preload(request.libraries):
            return None
        # They are not frozen: a cold start pays for walking them, as if it had imported them.
        gc.collect()
        gc.enable()
    return os.getpid()


def point_caches_at(folder: str) -> None:
    for name in _CACHE_VARIABLES:
        os.environ[name] = f"{folder}/{name.lower()}"
        os.makedirs(os.environ[name], exist_ok=True)  # noqa: PTH103


def _point_debug_output_at(folder: str) -> None:
    """Torch chose other folders on import, which are shared by all cases and then removed."""
    handler = private.or_none(private.TRACE_HANDLER.get)()
    if handler and handler.root_dir:
        handler.root_dir, handler.stream = f"{folder}/trace", None
    os.environ["TORCH_COMPILE_DEBUG_DIR"] = f"{folder}/compile"
    if private.has_imported_dynamo():
        private.DEBUG_FOLDER.set_if_there(f"{folder}/compile/torch_compile_debug")


def _become_case_process(channel_fd: int, log_fd: int, request: NewCase) -> NoReturn:
    code = 1
    try:
        # In a group of its own, a model that signals its group cannot reach the parent.
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        os.dup2(log_fd, 1)
        os.dup2(log_fd, 2)
        os.close(log_fd)
        faulthandler.enable()
        os.environ["TMPDIR"] = tempfile.tempdir = request.tmp
        # What the warm parent missed may be nothing that this case needs.
        private.missed.clear()
        point_caches_at(request.cache)
        _point_debug_output_at(f"{request.tmp}/debug")
        _take_commands(socket.socket(fileno=channel_fd), request.is_rank)
        code = 0
    except BaseException as error:
        traceback.print_exc()
        if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
            code = int(error.code or 0)
    finally:
        _flush()
        os._exit(code)


def _take_commands(channel: socket.socket, is_rank: bool) -> None:
    from .commands import CaseCommands

    channel.set_inheritable(False)
    commands = CaseCommands()
    if is_rank:
        from .parallel.commands import RankCommands

        commands = RankCommands()
    _answer(channel, os.getpid)
    lines = channel.makefile("rb")

    def ask_worker(alone: bool) -> None:
        channel.sendall(_line({"alone": alone}))
        lines.readline()

    autotuning.ask_worker = ask_worker
    for line in lines:
        request = json.loads(line)
        name, arguments = request["command"], request["arguments"]
        types = get_type_hints(getattr(RankProtocol, name))
        for key, value in arguments.items():
            arguments[key] = types[key](**value) if is_dataclass(types[key]) else value
        _answer(channel, partial(getattr(commands, name), **arguments))


def _answer(channel: socket.socket, command: Callable[[], object]) -> None:
    pid = os.getpid()
    try:
        line = _line({"reply": command()})
    except Exception as error:
        line = _line({"failure": failure_for(error)})
    _flush()
    # A model that forks, and lets both processes return, would have every command answered twice.
    if os.getpid() != pid:
        os._exit(0)
    channel.sendall(line)


def _line(message: dict[str, object]) -> bytes:
    def plain(value: object) -> object:
        is_ours = is_dataclass(value) and type(value).__module__ in _REPLY_MODULES
        return vars(value) if is_ours else repr(value)

    return json.dumps(message, default=plain, ensure_ascii=False).encode(errors="replace") + b"\n"


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A model may have closed or replaced them.
        with suppress(Exception):
            stream.flush()
