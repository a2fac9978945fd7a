"""Trains a small model, saves checkpoints in the background, and resumes from the last one.

Usage: python 08_checkpoints.py checkpoint.safetensors. Run it twice to see it resume.
"""

import sys
from pathlib import Path

import torch

import headrace as hr

path = Path(sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(256, 256, device=device)
optimizer = torch.optim.AdamW(model.parameters())

done = 0
if path.exists():
    saved = hr.load(path, device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]

for step in range(done + 1, done + 31):
    x = torch.randn(64, 256, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x).backward()
    optimizer.step()
    if step % 10 == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        saving = hr.save_async(state, path)  # Training goes on while the file is written.

saving.result()
print(f"Trained from step {done} to step {step}.")
