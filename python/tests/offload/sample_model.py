"""The model that the tests of `offload` use, and helpers that work on its weights."""

import torch
from support import GPU
from torch import nn

WIDTH = 256


class Model(nn.Module):
    """Has tied weights, and a parent that reads its children's."""

    def __init__(self, layers=12):
        super().__init__()
        self.embedding = nn.Embedding(1100, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, 1100, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", torch.rand(WIDTH))

    def forward(self, tokens, order=None):
        x = self.embedding(tokens) * self.scale
        for n in range(len(self.layers)) if order is None else order:
            x = x + self.layers[n](x).tanh()
        return self.head(self.encoder(x @ self.layers[0].weight))


def weights_on_gpu(model):
    weights = {each._offloaded[1] for each in model.parameters() if hasattr(each, "_offloaded")}
    return [each for each in weights if each.arrival is not None]


def fetched_bytes(model):
    return sum(each.parked.nbytes for each in weights_on_gpu(model))


def run_all_layers(model):
    for layer in model.layers:
        assert layer.weight.numel()


def listed_weight(model, layer):
    return next(model.layers[layer].parameters())


def fetched_weight(model, layer):
    return model.layers[layer].weight


def assign_data(model):
    model.layers[1].weight.data = torch.eye(WIDTH, device=GPU)


def assign_parameter(model):
    model.layers[1].weight = nn.Parameter(torch.eye(WIDTH, device=GPU))
