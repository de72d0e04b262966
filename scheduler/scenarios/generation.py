"""The figures of a step that is a whole generation: its first token, and each later one."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchfleet.scheduler.child.protocol import Block
from benchfleet.schemas.comparison import ComparedMetric
from benchfleet.schemas.row import Row


def note_tokens(row: Row, blocks: Iterable[Block]) -> None:
    assert row.new_tokens and row.batch_size
    times = [pair for b in blocks for pair in zip(b.first_token_ms, b.samples_ms, strict=True)]
    row.ttft_ms = median(first for first, _ in times)
    if later := row.new_tokens - 1:
        row.tpot_ms = median(whole - first for first, whole in times) / later
    whole_s = median(whole for _, whole in times) / 1000
    row.tokens_per_s = row.batch_size * row.new_tokens / whole_s


def phase_ratios(old: Sequence[Block], new: Sequence[Block]) -> dict[ComparedMetric, float]:
    """The two arms are compared turn by turn, so that a change in the machine's speed cancels."""
    if not (old and old[0].first_token_ms):
        return {}
    turns = [(_phases(one), _phases(other)) for one, other in zip(old, new, strict=False)]
    return {
        "ttft": median(after[0] / before[0] for before, after in turns),
        "tpot": median(after[1] / before[1] for before, after in turns),
    }


def _phases(block: Block) -> tuple[float, float]:
    """It takes the block's quickest generation, since noise only ever adds time."""
    pairs = zip(block.first_token_ms, block.samples_ms, strict=True)
    return min(block.first_token_ms), min(whole - first for first, whole in pairs)
