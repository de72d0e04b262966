import torch


def build(params):
    return torch.nn.Sequential(torch.nn.Linear(8, params["width"]), torch.nn.ReLU())


def example_inputs(batch_size):
    return (torch.randn(batch_size, 8),)
