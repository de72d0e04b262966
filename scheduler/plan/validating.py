"""Finds what is wrong with zoos and suites: in each file, and then by planning them."""

from collections.abc import Sequence
from pathlib import Path

from benchfleet.model_zoo.discovery import UnknownModelError, misnamed
from benchfleet.model_zoo.folders import METADATA_FILE, model_folders
from benchfleet.scheduler.plan.planner import Planner
from benchfleet.scheduler.plan.request import Request
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.suite import Suite
from benchfleet.schemas.validation import Problem, check_file


def validate(paths: Sequence[Path], as_zoos: bool, warn: Warn) -> dict[Path, list[Problem] | None]:
    """Returns each file's problems. None stands for a sound suite that could not be planned."""
    found: dict[Path, list[Problem] | None] = {}
    zoos: list[str] = []
    for folder in filter(Path.is_dir, paths):
        files, models = sorted(folder.rglob(METADATA_FILE)), model_folders(folder.resolve())
        if not (files or models):
            raise UserError(f"{folder}: no model and no {METADATA_FILE} in it")
        if not files:
            warn(f"{folder}: its models have no {METADATA_FILE}, which is optional")
        found |= {file: check_file(file, Metadata).problems for file in files}
        named = dict.fromkeys([*models, *(file.parent.resolve() for file in files)])
        found |= {model: problems for model in named if (problems := misnamed(model))}
        if models and as_zoos:
            if refusal := _from_planning(folder, Request(zoos=(str(folder),)), warn):
                found[folder] = refusal
            else:
                zoos.append(str(folder))
    for file in (path for path in paths if not path.is_dir()):
        if file.suffix == ".py":
            raise UserError(f"{file}: validate reads YAML; `run --backend eager` tries the code")
        is_suite = file.name != METADATA_FILE
        found[file] = check_file(file, Suite if is_suite else Metadata).problems
        if is_suite and not found[file]:
            # As a path, lest a file called `smoke` be taken for the built-in suite.
            request = Request(suite=str(file.absolute()), zoos=tuple(zoos))
            found[file] = _from_planning(file, request, warn)
    return found


def _from_planning(path: Path, request: Request, warn: Warn) -> list[Problem] | None:
    try:
        # What it would warn of has been found in the files.
        Planner(request, lambda _: None).plan(total_partitions=1)
    except UserError as error:
        if isinstance(error, UnknownModelError) and not request.zoos:
            warn(f"{path} is not planned, since {error}. Give `validate` its zoo too")
            return None
        return [Problem(str(path), "", str(error))]
    return []
