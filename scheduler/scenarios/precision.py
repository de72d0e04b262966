"""How far a lower precision, or quantising, takes a model's output from that in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, Crowded
from benchfleet.scheduler.worker.process.case_process import AnyProcess
from benchfleet.scheduler.worker.process.tree_memory import TreeMemory
from benchfleet.schemas.text import headline_of


class Float32Check:
    """It comes after all else, and whatever goes wrong in it costs only its own column."""

    def __init__(self, attempt: Attempt, folder: Path) -> None:
        self._attempt, self._folder, self._needs_a_process = attempt, str(folder), False

    def begin(self, process: AnyProcess) -> None:
        """Call it last in the case's own process."""
        row, setting = self._attempt.row, self._attempt.setting
        is_quantised = setting.quantization not in (None, "noquant")
        if setting.parallel or not (row.precision != "float32" or is_quantised):
            return
        with self._apart_from_the_case():
            process.commands.keep_output(self._folder)
            # Under amp the model itself is still in float32.
            if row.precision == "amp" and not is_quantised:
                row.error_vs_float32 = process.commands.error_vs_float32(self._folder)
            else:
                self._needs_a_process = True

    def end(self) -> None:
        """Call it once that process has gone, since the two may not fit together."""
        if not self._needs_a_process:
            return
        plain = {"precision": "float32", "quantization": None, "backend": "eager"}
        with (
            self._apart_from_the_case(),
            self._attempt.loaded_again(None, None, **plain) as process,
        ):
            self._attempt.row.error_vs_float32 = process.commands.error_vs_float32(self._folder)

    @contextmanager
    def _apart_from_the_case(self) -> Iterator[None]:
        attempt, memory = self._attempt, self._attempt.supervision.memory
        attempt.enter("comparing with float32")
        attempt.supervision.memory = TreeMemory(memory.limit_bytes)
        try:
            yield
        except (CaseEnded, Crowded) as failure:
            why = headline_of(failure)
            attempt.setup.outbox.notice(f"{attempt.model.name}: no error_vs_float32: {why}")
        finally:
            attempt.supervision.memory = memory
