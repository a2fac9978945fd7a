"""The fixtures of the tests of `offload`."""

import copy

import pytest
import torch
from sample_model import Model
from support import GPU

import headrace as hr


@pytest.fixture
def tokens():
    return torch.randint(1100, (2, 9), device=GPU)


@pytest.fixture
def models():
    """A model on the host, and its twin on the GPU."""
    model = Model().eval()
    with torch.no_grad():
        yield model, hr.move_(copy.deepcopy(model))
