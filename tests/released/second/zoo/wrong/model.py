import torch


class Wrong(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.float()) + torch.compiler.is_compiling()


def build():
    return Wrong(8, 8)


def example_inputs(batch_size):
    return (torch.randn(batch_size, 8),)
