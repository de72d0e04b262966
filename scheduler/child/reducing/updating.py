"""Writes down an optimizer's step: weights and state are what lasts, and gradients the inputs."""

from dataclasses import replace

import torch

from ....schemas.reduction import Drawn, ModelListing, Statement, call_name
from ..model.loaded_model import LoadedModel, seed_everything
from ..model.optimizers import Optimizers
from ..state.tensors import tensors_in
from .drawing import drawn_like
from .recording import Recorder
from .sources import UNREADABLE, Sources

# Under a compiler, torch's own optimizers take other paths than they do in eager.
_WHOLE = """\
class Update(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = {weight}
        self.optimizer = {kind}([self.weight])
        self.optimizer.param_groups[0].update({options})

    def forward(self, gradient):
        self.weight.grad = gradient
        before = self.weight.clone()
        self.optimizer.step()
        return self.weight - before"""


def record(loaded: LoadedModel, subject: str | None) -> ModelListing:
    seed_everything()
    optimizers = loaded.optimizers or Optimizers.of(
        loaded.spec, loaded.module, loaded.own_optimizer
    )
    if loaded.program:
        loaded.forward()
    else:
        loaded.loss(loaded.forward()).backward()
        # The first step makes the state.
        optimizers.step()
    if subject is not None:
        _keep_one_weight(optimizers, loaded.module, subject)
    for weight in optimizers.parameters:
        weight.grad = torch.randn_like(weight) if weight.grad is None else weight.grad
    with torch.no_grad():
        recorder = Recorder(loaded, tensors_in([[*one.state.values()] for one in optimizers.each]))
        listing = recorder.listing(lambda: [one.step() for one in optimizers.each])
    try:
        return _with_the_whole_step(listing, recorder.sources, optimizers.each[0])
    except UNREADABLE:
        return listing


def _keep_one_weight(optimizers: Optimizers, module: torch.nn.Module, subject: str) -> None:
    """One operator may update all the weights at once, and no cut could then part them."""
    trained = {id(one) for one in optimizers.parameters}
    named = {path: one for path, one in module.named_parameters() if id(one) in trained}
    path = max((path for path in named if f" {path}" in subject), key=len, default=None)
    kept = named[path] if path else optimizers.parameters[0]
    for optimizer in optimizers.each:
        groups = [one for one in optimizer.param_groups if any(x is kept for x in one["params"])]
        optimizer.param_groups = [one | {"params": [kept]} for one in groups]
    optimizers.each = [one for one in optimizers.each if one.param_groups]


def _with_the_whole_step(
    listing: ModelListing, sources: Sources, optimizer: torch.optim.Optimizer
) -> ModelListing:
    options = dict(optimizer.param_groups[0])
    weight = options.pop("params")[0]
    values = {"weight": weight, "kind": type(optimizer), "options": options}
    text = _WHOLE.format(**{name: sources.spell(value) for name, value in values.items()})
    call = call_name("optimizer", 1)
    whole = Statement("step", "$change = $update($gradient)", ["update", "gradient"], ["change"])
    drawn = {"update": Drawn("module", "Update()"), "gradient": drawn_like(weight.grad, "input")}
    return replace(
        listing,
        statements=[replace(one, within=[call]) for one in listing.statements],
        drawn=listing.drawn | drawn,
        whole_calls={call: whole},
        paths={call: "optimizer"},
        definitions=listing.definitions | {"Update": text},
    )
