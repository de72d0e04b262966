"""Scenes of figures standing in a field, drawn in integers so that every machine gets the same."""

from dataclasses import dataclass

import torch

Colour = tuple[int, int, int]

PERSON = 1
# Positions and sizes are in thousandths of the picture's height.
UNIT = 1000
HORIZON = 550
SKY, GRASS, SKIN, TROUSERS = (130, 180, 220), (70, 130, 60), (205, 155, 120), (40, 45, 80)
GRAIN = 32


@dataclass(frozen=True)
class Figure:
    centre: int
    top: int
    height: int
    shirt: Colour


SCENES = {
    "two_figures": (
        Figure(centre=400, top=180, height=720, shirt=(200, 40, 40)),
        Figure(centre=920, top=300, height=560, shirt=(215, 190, 50)),
    ),
    "three_figures": (
        Figure(centre=250, top=320, height=540, shirt=(40, 90, 200)),
        Figure(centre=660, top=150, height=780, shirt=(210, 210, 210)),
        Figure(centre=1080, top=260, height=620, shirt=(150, 50, 160)),
    ),
}
DEFAULT_SCENE = "two_figures"


def figures_in(scene: str | None) -> tuple[Figure, ...]:
    name = DEFAULT_SCENE if scene is None else scene
    if name not in SCENES:
        raise ValueError(f"no input set is called '{name}'; there are {', '.join(SCENES)}")
    return SCENES[name]


def _parts(figure: Figure, x: torch.Tensor, y: torch.Tensor) -> list[tuple[torch.Tensor, Colour]]:
    # In hundredths of the figure's height, from its axis and from the top of its head.
    side = (x - figure.centre).abs() * 100 // figure.height
    down = (y - figure.top) * 100 // figure.height
    head = side**2 + (down - 8) ** 2 <= 64
    trunk = (side <= 11) & (down >= 16) & (down < 55)
    arms = ((side - 10 - (down - 18) // 3).abs() <= 3) & (down >= 18) & (down < 50)
    legs = ((side - 5 - (down - 55) // 9).abs() <= 4) & (down >= 55) & (down < 100)
    return [(head, SKIN), (trunk | arms, figure.shirt), (legs, TROUSERS)]


def draw(scene: str | None, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the picture, with values in [0, 1), and a mask for each of its figures."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    x, y = columns * UNIT // height, rows * UNIT // height
    picture = torch.where((y < HORIZON)[..., None], torch.tensor(SKY), torch.tensor(GRASS))
    masks = []
    for figure in figures_in(scene):
        parts = _parts(figure, x, y)
        for area, colour in parts:
            picture = torch.where(area[..., None], torch.tensor(colour), picture)
        masks.append(torch.stack([area for area, _ in parts]).any(dim=0))
    # Flat colour would give many regions the very same score, and leave rounding to rank them.
    grain = (rows * 7919 + columns * 104_729 + 1) ** 2 % 65_521 % GRAIN
    # Dividing by a power of two is exact.
    return (picture.permute(2, 0, 1) + grain).contiguous() / 256, torch.stack(masks)
