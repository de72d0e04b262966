"""How the ranks' replies to a command become one."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from benchfleet.scheduler.child.protocol import AccuracyResult, Block, Loaded, Observed

# They run no model, and every rank would say the same.
FOR_RANK_0_ALONE = {
    *("listen", "environment", "fixed_batch_size", "imports", "compiled", "probe"),
}


def merged(command: str, replies: list[Any]) -> Any:
    """By default, the first that says anything."""
    if merge := _MERGES.get(command):
        return merge(replies)
    return next(filter(None, replies), replies[0])


def _block(blocks: list[Block]) -> Block:
    """A step takes as long as its slowest rank."""
    each = [one.samples_ms for one in blocks]
    on_devices = zip(*(one.device_samples_ms for one in blocks), strict=True)
    return replace(
        blocks[0],
        samples_ms=[*map(max, zip(*each, strict=True))],
        device_samples_ms=[*map(max, on_devices)],
        contention=_largest(one.contention for one in blocks),
        recompiled=next(filter(None, (one.recompiled for one in blocks)), None),
        skipped_optimizer_steps=_largest(one.skipped_optimizer_steps for one in blocks),
        rank_samples_ms=each,
    )


def _loaded(each: list[Loaded]) -> Loaded:
    return replace(
        each[0],
        load_s=max(one.load_s for one in each),
        suspect=_doubts(each),
        batch_size_in_doubt=any(one.batch_size_in_doubt for one in each),
    )


def _observed(each: list[Observed]) -> Observed:
    counts = [one.flops for one in each if one.flops]
    flops = sum(counts) if len(counts) == len(each) else None
    return replace(each[0], suspect=_doubts(each), flops=flops)


def _accuracy(each: list[AccuracyResult]) -> AccuracyResult:
    """The ranks have agreed on any mismatch."""
    margin = _largest(one.accuracy_margin for one in each)
    return replace(each[0], suspect=_doubts(each), accuracy_margin=margin)


def _doubts(each: list[Any]) -> list[str]:
    """One that only some ranks have names the first of them."""
    first = {doubt: rank for rank, one in reversed([*enumerate(each)]) for doubt in one.suspect}
    return [
        doubt if all(doubt in one.suspect for one in each) else f"{doubt}, on rank {rank}"
        for doubt, rank in first.items()
    ]


def _largest(values: Iterable[Any]) -> Any:
    return max((value for value in values if value is not None), default=None)


_MERGES: dict[str, Callable[[list[Any]], Any]] = {
    "load": _loaded,
    "first_call": lambda each: max(each, key=lambda one: one.seconds),
    "time_block": _block,
    "peak_memory": max,
    "observe": _observed,
    "check_accuracy": _accuracy,
    "watch": lambda each: [watched for one in each for watched in one],
}
