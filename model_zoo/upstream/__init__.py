"""The models of upstream's Hugging Face and timm suites, under its names. None has a folder.

In each table, `every` is the metadata that all of its models have, and `models` what each adds.
`batch_size` is for both modes, and `skip` has rules that `--only` ignores, as upstream does.
"""

from functools import cache
from pathlib import Path
from typing import Any

from benchfleet.model_zoo.skips import Skips
from benchfleet.schemas.case import Model
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.yaml_file import read_yaml

_FOLDER = Path(__file__).parent


@cache
def _entries() -> dict[str, dict[str, Any]]:
    tables = [read_yaml(path)[0] for path in sorted(_FOLDER.glob("*.yaml"))]
    return {
        name: _merged(table["every"], entry)
        for table in tables
        for name, entry in table["models"].items()
    }


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    lists = {key: shared[key] + own[key] for key in own if isinstance(shared.get(key), list)}
    return shared | own | lists


def names() -> list[str]:
    return list(_entries())


def model_called(name: str, skips: Skips) -> Model | None:
    if name not in _entries():
        return None
    fields = dict(_entries()[name])
    size, listed = fields.pop("batch_size"), fields.pop("skip", [])
    if skips.listed:
        fields["not_implemented"] = fields.get("not_implemented", []) + listed
    fields["params"] = {"model": name} | fields["params"]
    metadata = Metadata(default_train_bsize=size, default_eval_bsize=size, **fields)
    return Model(name=name, shared_folder=_FOLDER.name, metadata=metadata)
