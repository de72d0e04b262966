"""pytorch#198033: an in-place foreach update reads elements that it has already overwritten."""

import torch
from torch import nn

KIND = "optimizer"
FLAGS = "--training --compile-step"


class SymmetricDescent(torch.optim.Optimizer):
    """Gradient descent that also pulls each filter towards its mirror image."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05, "pull": 0.1})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            filters = group["params"]
            pulls = [group["pull"] * (one.flip(-1) - one) for one in filters]
            steps = [
                pull - group["lr"] * one.grad for pull, one in zip(pulls, filters, strict=True)
            ]
            torch._foreach_add_(filters, steps)


def build():
    return nn.Conv1d(2, 4, 33, bias=False)


def optimizer(parameters):
    return SymmetricDescent(parameters)


def example_inputs(batch_size):
    return (torch.randn(batch_size, 2, 64),)


def evidence(compiled):
    model = build()
    model(*example_inputs(4)).square().mean().backward()
    compiled(optimizer(model.parameters()).step)()
    return model.weight
