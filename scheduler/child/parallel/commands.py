"""The commands of a rank. `protocol.RankProtocol` says what each does."""

import json
import os
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import private, protocol
from ..commands import CaseCommands
from ..errors import CaseFailure
from ..model.loaded_model import LoadedModel
from ..protocol import Side, Spec
from . import arrangement
from .accuracy import check_for
from .batches import Batches, id_of, seed_anew_for
from .world import World, bound_socket


class RankCommands(CaseCommands, protocol.RankProtocol):
    _listener: socket.socket | None = None

    def listen(self, address: str, port: int = 0) -> int:
        self._listener = bound_socket(address, port)
        return int(self._listener.getsockname()[1])

    def join(self, rendezvous: protocol.Rendezvous) -> None:
        self.world = World(rendezvous, self._listener)
        os.mkfifo(pipe := Path(tempfile.gettempdir(), protocol.POSITION_PIPE))
        threading.Thread(target=self._tell_position, args=[pipe], daemon=True).start()

    def first_call(self) -> protocol.FirstCall:
        self.world.barrier()
        return super().first_call()

    def time_block(self, side: Side, steps: int) -> protocol.Block:
        self.world.barrier()
        return super().time_block(side, steps)

    def watch(self, steps: int) -> list[protocol.WatchedRank]:
        step, watched = self._workload.step("backend"), []
        for _ in range(steps if private.PROFILE_RESULTS.exists() else 0):
            with self._restoring_inputs():
                watched.append(self._device.watch_collectives(step, self.world.barrier))
        own = self._batches.are_different
        return [
            protocol.WatchedRank(
                [seconds * 1000 for seconds, _, _ in watched],
                [seconds * 1000 for _, seconds, _ in watched],
                sorted({name for _, _, some in watched for name in some}),
                f"rank {self.world.rank}" if own else id_of(self._loaded),
            )
        ]

    def _peak_memory(self, side: Side) -> int:
        return super()._peak_memory(side) + arrangement.bucket_bytes(self._loaded.module)

    def observe(self) -> protocol.Observed:
        observed = super().observe()
        # Of a split tensor, the count is of the whole or of this rank's part, as torch pleases.
        return observed if self._batches.are_different else replace(observed, flops=None)

    def check_accuracy(self, tolerance: float | None) -> protocol.AccuracyResult:
        return check_for(self.world, self._batches, self._loaded, self._code, tolerance).outcome()

    def first_wrong_module(
        self, tolerance: float | None, in_gradients: bool
    ) -> protocol.WrongModule | None:
        raise CaseFailure("modules are watched on one device only")

    def _build(self, spec: Spec) -> LoadedModel:
        self._batches, world = Batches(self._code, spec), self.world
        if spec.kind == "accuracy":
            # The check spreads it, once it has run it whole.
            return self._batches.made_different(world.rank, world.size)
        loaded = arrangement.arranged(self._batches.loaded_for(world.rank), self._code)
        seed_anew_for(world.rank if self._batches.are_different else 0)
        return loaded

    def _tell_position(self, pipe: Path) -> None:
        """Opening the pipe blocks until the worker asks."""
        while pipe.exists():
            with suppress(BrokenPipeError), pipe.open("w") as file:
                file.write(json.dumps(vars(self.world.position())) + "\n")
