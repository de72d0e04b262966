import torch


class Threaded(torch.nn.Linear):
    def forward(self, x):
        torch.set_num_threads(2)
        return super().forward(x)


def build():
    return Threaded(8, 8)


def example_inputs(batch_size):
    return (torch.randn(3, 8),)
