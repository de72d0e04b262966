"""A case: one model under one requested setting."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from benchfleet.schemas.base import Schema, digest
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.setting import Setting, stated
from benchfleet.schemas.tree import Tree


class Model(Schema):
    """Where its code is, and what its metadata says."""

    name: str
    # None if it is built in.
    zoo: str | None = None
    # From the zoo, for a model that has no folder of its own.
    shared_folder: str | None = None
    loader: Literal["hooks", "torchbench", "module_class", "command", "script"] = "hooks"
    metadata: Metadata = Field(default_factory=Metadata)
    # Why its metadata is unusable, if it is.
    problem: str | None = None
    # In a comparison, the state of the repository that its arm runs.
    tree: Tree | None = None

    @property
    def operator(self) -> str | None:
        if self.metadata.workload != "operator":
            return None
        return str(self.metadata.params.get("operator", self.name))


class Case(Schema):
    model: str
    setting: Annotated[Setting, PlainSerializer(stated)]

    @property
    def case_id(self) -> str:
        return f"{self.model}-{self.setting.mode}-{self.setting.kind}-{_key(self.setting)}"


@cache
def _key(setting: Setting) -> str:
    return digest(stated(setting), 8)
