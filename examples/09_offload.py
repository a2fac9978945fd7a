"""Trains a model with its activations on the host, puts it to sleep, and then streams its weights.

Usage: python 09_offload.py
"""

import torch

import headrace as hr

device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [each for _ in range(8) for each in (torch.nn.Linear(512, 512), torch.nn.ReLU())]
model = hr.move_(torch.nn.Sequential(*layers))
x = torch.randn(1024, 512, device=device)

with hr.offload_activations():
    loss = model(x).square().mean()
print(f"{hr.stats().parked_bytes / 2**20:.0f} MiB of activations are parked.")
loss.backward()
model.zero_grad()

sleeper = hr.sleep(model)
print(f"The sleeping model has freed {sleeper.freed_bytes / 2**20:.0f} MiB.")
sleeper.wake()

with torch.no_grad():
    resident = model(x)
    hr.offload(model)
    print(f"Offloaded, it gives the same output: {torch.equal(model(x), resident)}.")
