"""Writes a module that lives in a script or a notebook as a model's folder."""

import importlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from benchfleet.model_zoo.folders import METADATA_FILE
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError

_MODEL = """\
import pickle
from functools import cache
from pathlib import Path


@cache
def _both():
    with Path(__file__).with_name("module.pickle").open("rb") as file:
        return pickle.load(file)


def build():
    return _both()[0]


def example_inputs(batch_size):
    return _both()[1]
"""


@contextmanager
def as_a_zoo(module: Any, inputs: Any) -> Iterator[Path]:
    if not hasattr(module, "named_parameters") or isinstance(module, type):
        raise UserError(f"measure() takes an instance of torch.nn.Module, not {module!r:.80}")
    # Which backend compiles it is for the flags to say.
    module, size = getattr(module, "_orig_mod", module), _batch_size(inputs) or 1
    with tempfile.TemporaryDirectory(prefix="benchfleet-live-") as zoo:
        (folder := Path(zoo, re.sub(r"^_+|\W", "", type(module).__name__) or "module")).mkdir()
        with (folder / "module.pickle").open("wb") as file:
            pickler = cloudpickle.Pickler(file)
            # Dynamo looks for a function's globals in the module that the function names.
            pickler.globals_ref[id(vars(sys.modules["__main__"]))] = _GlobalsOfMain()
            try:
                pickler.dump((module, inputs))
            except Exception as error:
                raise UserError(f"the module or its inputs cannot be copied: {error}") from error
        metadata = {
            "default_train_bsize": size,
            "default_eval_bsize": size,
            "allow_customize_bsize": False,
            "working_folder": str(Path.cwd()),
            "import_path": [str(Path(one).absolute()) for one in sys.path if _is_the_users(one)],
            # So that another model of the same class is not taken for this one.
            "params": {"layers": digest(re.sub(r"0x[0-9a-f]+", "", repr(module)), 16)},
        }
        (folder / METADATA_FILE).write_text(json.dumps(metadata, ensure_ascii=False))
        (folder / "model.py").write_text(_MODEL)
        yield Path(zoo)


class _Main:
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("__main__",)


class _GlobalsOfMain:
    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (_Main(),)


def _is_the_users(entry: str) -> bool:
    is_pythons = Path(entry).is_relative_to(Path(os.__file__).parent) or "-packages" in entry
    return Path(entry).is_dir() and not is_pythons


def _batch_size(inputs: Any) -> int | None:
    if shape := getattr(inputs, "shape", None):
        return int(shape[0])
    items = inputs.values() if isinstance(inputs, Mapping) else inputs
    is_container = isinstance(inputs, Mapping | list | tuple)
    return next(filter(None, map(_batch_size, items)), None) if is_container else None
