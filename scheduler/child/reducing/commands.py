"""The commands that only `reduce` gives. `protocol.Commands` says what each does."""

import sys
import tempfile
from pathlib import Path

from ....schemas.reduction import Fault, ModelListing, Tried, TrySwitches
from ..model.loaded_model import LoadedModel
from ..protocol import USES_FILE
from . import recording, switching, updating
from .trying import TriedScript, fault_of


class ReducingCommands:
    _loaded: LoadedModel

    def record(self) -> ModelListing:
        return recording.record(self._loaded)

    def record_update(self, subject: str | None) -> ModelListing:
        return updating.record(self._loaded, subject)

    def last_error(self) -> Fault:
        assert sys.last_value
        return fault_of(sys.last_value)

    def subsystems(self, backend: str) -> list[str]:
        return switching.subsystems(backend)

    def switch(self, switches: TrySwitches) -> None:
        switching.switch(switches, Path(tempfile.gettempdir(), USES_FILE))

    def open_script(self, text: str, switches: TrySwitches, backend_folder: str | None) -> int:
        self._script = TriedScript(text, backend_folder)
        self.switch(switches)
        return self._script.operators

    def check_script(self, other_sizes: list[dict[str, int]]) -> Tried:
        return self._script.check(other_sizes)
