import torch


def build():
    return torch.nn.Embedding(16, 16)


def example_inputs(batch_size, prompt_tokens):
    return (torch.randint(16, (batch_size, prompt_tokens or 4)),)


def generator(model):
    def next_logits(tokens):
        return model(tokens[:, -1])

    return next_logits, next_logits
