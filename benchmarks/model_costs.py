"""Measures the built-in models' planner costs.

`tiny` is the wall time of a model's case in `make zoo`. `full` adds the time to build it at full
size, and 13 eager steps.

make zoo
python -m benchmarks.model_costs results/zoo --write
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import click
import torch

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.folders import METADATA_FILE, folder_of
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.model.model_code import ModelCode
from benchfleet.scheduler.child.protocol import Code, Spec
from benchfleet.scheduler.child.state.tensors import tensors_in
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.sql import query
from benchfleet.schemas.batch_size import BatchSize, resolve_batch_size
from benchfleet.schemas.case import Model
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.setting import Setting

# The fewest that a performance case runs: its first call, and then, for eager and for the
# backend, two to warm up, three timed and one for memory.
STEPS = 13
# A larger batch is timed in part, and its time scaled up.
TIMED_S = 1.0

# A case that raised or died stopped early, and says nothing of the cost.
TINY_COSTS = """
    select model, avg(wall_s) as seconds from (
        select model, arg_max(wall_s, finished_at) as wall_s from results
        where scale = 'tiny' and backend = 'inductor' and kind = 'accuracy' and device = 'cpu'
            and precision = 'float32' and status in ('ok', 'accuracy_failed')
        group by model, mode
    ) group by model
"""


def tiny_costs(results: str) -> dict[str, float]:
    rows = query(Results.open(results), TINY_COSTS).to_pylist()
    return {row["model"]: row["seconds"] for row in rows}


def forward_s(loaded: LoadedModel) -> float:
    started = time.perf_counter()
    with torch.no_grad():
        output = loaded.module(*loaded.args, **loaded.kwargs)
    seconds = time.perf_counter() - started
    if not all(tensor.isfinite().all() for tensor in tensors_in(output)):
        raise ValueError("the output is not finite")
    return seconds


def full_size_parts(model: Model) -> tuple[float, float]:
    """Seconds to build the model, and for an eager inference step at its CPU batch size."""
    torch.set_num_threads(1)
    batch = resolve_batch_size(model.metadata, Setting(), NamedDevice("cpu", "cpu"))
    assert isinstance(batch, BatchSize)
    code = ModelCode(Code(str(folder_of(model)), model.metadata.builder))
    detections = next((s.detections for s in model.metadata.input_sets.values()), None)
    spec = Spec(params=model.metadata.params, batch_size=1, detections=detections)
    started = time.perf_counter()
    loaded = LoadedModel.build(code, spec)
    build_s = time.perf_counter() - started
    if (single_s := forward_s(loaded)) > TIMED_S:
        return build_s, single_s * batch.size

    timed = min(batch.size, int(TIMED_S / single_s))
    inputs = code.required_hook("example_inputs", spec)(timed)
    args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
    return build_s, forward_s(replace(loaded, args=args, kwargs=kwargs)) * batch.size / timed


def write_cost(model: Model, tiny_s: float, full_s: float) -> None:
    """Edits the text, which keeps the file's comments and layout."""
    path = folder_of(model) / METADATA_FILE
    description, rest = re.sub(r"(?m)^cost_s: .*\n", "", path.read_text()).split("\n", 1)
    path.write_text(f"{description}\ncost_s: {{tiny: {tiny_s:.0f}, full: {full_s:.0f}}}\n{rest}")


@click.command(help=__doc__)
@click.argument("results")
@click.argument("names", nargs=-1)
@click.option("--write", is_flag=True, help="Put the costs in each model's metadata.")
def main(results: str, names: tuple[str, ...], write: bool) -> None:
    try:
        tiny = tiny_costs(results)
    except UserError as error:
        raise click.UsageError(str(error)) from error
    catalogue = Catalogue([], click.echo)
    known = catalogue.names
    names = names or tuple(known)
    if lacking := [name for name in names if name not in tiny or name not in known]:
        raise click.UsageError(f"{results} has no `make zoo` row for {', '.join(lacking)}")

    click.echo("model,tiny_s,build_s,step_s,full_s")
    for name in names:
        model = catalogue.read(name)
        # A process for each model, so that its memory goes back.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            build_s, step_s = pool.submit(full_size_parts, model).result()
        full_s = tiny[name] + build_s + STEPS * step_s
        click.echo(f"{name},{tiny[name]:.1f},{build_s:.1f},{step_s:.3f},{full_s:.1f}")
        if write:
            write_cost(model, tiny[name], full_s)


if __name__ == "__main__":
    main()
