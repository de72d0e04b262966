"""A graph network that predicts a molecule's properties by updating bonds, atoms and the whole."""

from typing import Any

import torch
from torch import nn

from .layers import DROPOUT

ATOM_FEATURES = 9
BOND_FEATURES = 3


def update(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(DROPOUT)
    )


def beside(whole: torch.Tensor, *parts: torch.Tensor) -> torch.Tensor:
    """Joins the features of a molecule's atoms, or bonds, with the molecule's own."""
    return torch.cat([*parts, whole[:, None].expand(-1, parts[0].shape[1], -1)], dim=-1)


class Round(nn.Module):
    def __init__(self, width: int, whole_width: int) -> None:
        super().__init__()
        self.bonds, self.atoms = (update(3 * width + whole_width, width) for _ in range(2))
        self.whole = update(2 * width + whole_width, width)

    def forward(
        self, atoms: torch.Tensor, bonds: torch.Tensor, whole: torch.Tensor, ends: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        indices = [end[..., None].expand_as(bonds) for end in ends.unbind(-1)]
        bonds = self.bonds(beside(whole, bonds, *(atoms.gather(1, index) for index in indices)))
        messages = (bonds.new_zeros(atoms.shape).scatter_add(1, index, bonds) for index in indices)
        atoms = self.atoms(beside(whole, atoms, *messages))
        return atoms, bonds, self.whole(torch.cat([atoms.sum(1), bonds.sum(1), whole], dim=-1))


class GraphNetwork(nn.Module):
    def __init__(self, width: int, rounds: int, properties: int) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Linear(ATOM_FEATURES, width), nn.Linear(BOND_FEATURES, width)
        whole_widths = [properties] + [width] * (rounds - 1)
        self.rounds = nn.ModuleList(Round(width, whole_width) for whole_width in whole_widths)
        self.predict = nn.Linear(width, properties)

    def forward(self, atoms: torch.Tensor, bonds: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        atoms, bonds = self.atoms(atoms), self.bonds(bonds)
        whole = atoms.new_zeros(len(atoms), self.predict.out_features)
        for passing in self.rounds:
            atoms, bonds, whole = passing(atoms, bonds, whole, ends)
        logits: torch.Tensor = self.predict(whole)
        return logits


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    size = params[scale]
    return GraphNetwork(size["width"], size["rounds"], size["properties"])


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    atoms, bonds = params[scale]["atoms"], params[scale]["bonds"]
    return (
        torch.randn(batch_size, atoms, ATOM_FEATURES),
        torch.randn(batch_size, bonds, BOND_FEATURES),
        torch.randint(atoms, (batch_size, bonds, 2)),
    )


def loss(logits: torch.Tensor) -> torch.Tensor:
    active = torch.arange(logits.numel(), device=logits.device).view_as(logits) % 7 == 0
    return nn.functional.binary_cross_entropy_with_logits(logits, active.to(logits.dtype))
