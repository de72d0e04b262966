"""What the speech recognisers share: log-mel frames in, and a CTC loss over word pieces out."""

from typing import Any

import torch
from torch import nn

from .layers import DROPOUT, padding_mask

SUBSAMPLING = 4
# Speech has far fewer word pieces than frames, and CTC needs it so.
FRAMES_PER_PIECE = 16


class Subsampler(nn.Module):
    """Two strided convolutions, which leave a quarter of the frames."""

    def __init__(self, mel_bins: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, width, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.project = nn.Sequential(
            nn.Linear(width * mel_bins // SUBSAMPLING, width), nn.Dropout(DROPOUT)
        )

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        maps = self.convolutions(frames[:, None])
        states: torch.Tensor = self.project(maps.permute(0, 2, 3, 1).flatten(2))
        return states


class FrameNorm(nn.BatchNorm1d):
    """Batch norm for (batch, frame, feature)."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return super().forward(states.flatten(0, 1)).view_as(states)


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    size = params[scale]
    spoken = padding_mask(batch_size, size["frames"])
    frames = torch.randn(batch_size, size["frames"], size["mel_bins"]) * spoken[..., None]
    # Piece 0 is CTC's blank.
    pieces = torch.randint(1, size["vocabulary"], (batch_size, size["frames"] // FRAMES_PER_PIECE))
    return frames, spoken[:, ::SUBSAMPLING].clone(), pieces


def loss(output: tuple[torch.Tensor, torch.Tensor, torch.Tensor]) -> torch.Tensor:
    logits, spoken, pieces = output
    # CTC has no half-precision kernel.
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    lengths = spoken.sum(dim=1)
    piece_counts = lengths * SUBSAMPLING // FRAMES_PER_PIECE
    scores = wide.log_softmax(dim=-1).transpose(0, 1)
    return nn.functional.ctc_loss(scores, pieces, lengths, piece_counts)
