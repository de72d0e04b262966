"""From how many starting seeds the accuracy check finds a bug that shows only on some values.

    python -m benchmarks.rare_bug

The bug is pytorch#186799, which loses a gradient. Every seed but the first finds its compiled code
in the cache, and so gets the least time for further draws that a case can.
"""

import torch
from torch import nn

from benchfleet.scheduler.child.accuracy.further import check_accuracy
from benchfleet.scheduler.child.model import loaded_model
from benchfleet.scheduler.child.protocol import Spec

SEEDS = 50


class LeastAngle(nn.Module):
    def __init__(self):
        super().__init__()
        self.real, self.imaginary = nn.Linear(8, 3), nn.Linear(8, 3)

    def forward(self, x):
        return torch.atan2(self.real(x), self.imaginary(x)).amin(-1).tanh()


def main() -> None:
    torch.set_num_threads(1)
    spec, found = Spec(kind="accuracy", mode="training", backend="inductor", batch_size=4), []
    for loaded_model._SEED in range(SEEDS):
        loaded_model.seed_everything()
        model = loaded_model.LoadedModel(spec, LeastAngle(), (torch.randn(4, 8),), {})
        found.append(check_accuracy(model, None).mismatch)
    on_examples = sum(bool(one) and "trial" not in one.numbers for one in found)
    print(f"found from {sum(map(bool, found))} of {SEEDS} seeds; {on_examples} in four calls")


if __name__ == "__main__":
    main()
