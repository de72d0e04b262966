"""How a rank meets the others, and what it says to them apart from the model's own collectives."""

import json
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from threading import main_thread
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .. import private
from ..devices import open_device
from ..errors import CaseFailure, Skip
from ..protocol import RankPosition, Rendezvous

T = TypeVar("T")

_CONNECT_WITHIN = timedelta(seconds=120)
# The worker keeps the case's time. A rank that gave up would only hide the one that it waits for.
_NEVER = timedelta(days=20)
_PLUMBING = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<")


def bound_socket(address: str, port: int) -> socket.socket:
    """Torch's store would listen on every interface, unless it is handed this."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family)


class World:
    """Only rank 0 has a `listener`, and only when the ranks are on several machines."""

    def __init__(self, rendezvous: Rendezvous, listener: socket.socket | None) -> None:
        self.rank, self.size = rendezvous.rank, rendezvous.world_size
        self._at_barrier = False
        os.environ.update(rendezvous.variables | _as_torchrun_sets(rendezvous))
        device = open_device(rendezvous.device)
        if not device.collectives:
            raise Skip(f"torch has no collectives on {device.type}")
        if not (dist.is_available() and dist.is_backend_available(device.collectives)):
            raise CaseFailure(f"torch {torch.__version__} was built without {device.collectives}")
        device.select(rendezvous.local_rank)
        store = _open_store(rendezvous, listener)
        store.set_timeout(_NEVER)
        dist.init_process_group(
            device.collectives, store=store, rank=self.rank, world_size=self.size, timeout=_NEVER
        )
        # NCCL connects the ranks only at their first collective, which would be in a cold start.
        dist.all_reduce(torch.zeros(1, device=device.type))
        device.synchronize()
        # Apart from the model's, so that a stray collective of its own never meets one of ours.
        self._group: Any = dist.new_group(backend="gloo", timeout=_NEVER)
        # A model that starts a group for itself gets this one, and opens no port of its own.
        dist.init_process_group = _already_joined

    def barrier(self) -> None:
        with self._meeting():
            dist.barrier(self._group)

    def gathered(self, value: T) -> list[T]:
        """Every rank's value travels as JSON, since unpickling a peer's could run code."""
        content = torch.tensor([*json.dumps(value).encode()], dtype=torch.uint8, device="cpu")
        sizes = self._all_gather(torch.tensor([len(content)], device="cpu"))
        padded = torch.nn.functional.pad(content, (0, max(map(int, sizes)) - len(content)))
        texts = (
            one[: int(size)] for one, size in zip(self._all_gather(padded), sizes, strict=True)
        )
        return [json.loads(bytes(text.tolist())) for text in texts]

    def of_first_rank(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Returns rank 0's tensors, on the CPU."""
        found = self._zeros_like(tensors, ranks=1)
        for name, tensor in found.items():
            if self.rank == 0:
                tensor.copy_(tensors[name])
            with self._meeting():
                # As bytes, since gloo does not take every dtype.
                dist.broadcast(tensor.view(-1).view(torch.uint8), 0, self._group)
        return found

    def mean_of(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """Averages over the ranks, on the CPU. A tensor that a rank lacks counts as zeros there."""
        means = self._zeros_like(tensors, self.size)
        for name, mean in means.items():
            total = (
                tensors.get(name, mean)
                .to(torch.promote_types(mean.dtype, torch.float64), copy=True)
                .contiguous()
            )
            with self._meeting():
                dist.all_reduce(total, group=self._group)
            mean.copy_(total / self.size)
        return means

    def _zeros_like(self, tensors: dict[str, Any], ranks: int) -> dict[str, torch.Tensor]:
        """It has one for each tensor that any of the first `ranks` has, in one order on all."""
        kinds = {name: (str(one.dtype), [*one.shape]) for name, one in tensors.items()}
        dtypes = {str(one): one for one in vars(torch).values() if isinstance(one, torch.dtype)}
        return {
            name: torch.zeros(shape, dtype=dtypes[dtype], device="cpu")
            for of_rank in self.gathered(kinds)[:ranks]
            for name, (dtype, shape) in of_rank.items()
        }

    def _all_gather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        each = [torch.empty_like(tensor) for _ in range(self.size)]
        with self._meeting():
            dist.all_gather(each, tensor, self._group)
        return each

    @contextmanager
    def _meeting(self) -> Iterator[None]:
        self._at_barrier = True
        try:
            yield
        finally:
            self._at_barrier = False

    @property
    def collectives_begun(self) -> int:
        """Only the model's own collectives count."""
        counter = private.COLLECTIVES_BEGUN
        return int(counter.of(dist.group.WORLD)()) if counter.exists() else 0

    def position(self) -> RankPosition:
        """Call it from another thread than the one that runs the model."""
        stack = traceback.extract_stack(sys._current_frames()[main_thread().ident or 0])
        own = [frame for frame in stack if not frame.filename.startswith(_PLUMBING)]
        return RankPosition(
            self.collectives_begun,
            self._at_barrier,
            _line(own[-1]) if own else None,
            _line(stack[-1]),
            "".join(stack.format()),
        )


def _open_store(rendezvous: Rendezvous, listener: socket.socket | None) -> Any:
    stores: Any = dist
    # Better where it will do: the other asks a name server about its address, even on loopback.
    if rendezvous.file:
        return stores.FileStore(rendezvous.file, rendezvous.world_size)
    return stores.TCPStore(
        rendezvous.address,
        rendezvous.port,
        rendezvous.world_size,
        is_master=listener is not None,
        timeout=_CONNECT_WITHIN,
        master_listen_fd=listener.detach() if listener else None,
    )


def _line(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"


def _already_joined(*_: Any, **__: Any) -> None:
    pass


def _as_torchrun_sets(rendezvous: Rendezvous) -> dict[str, str]:
    names = ("rank", "world_size", "local_rank", "local_world_size")
    found = {name.upper(): str(getattr(rendezvous, name)) for name in names}
    return found | {"MASTER_ADDR": rendezvous.address, "MASTER_PORT": str(rendezvous.port or 0)}
