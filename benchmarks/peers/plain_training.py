"""This script trains a small transformer on bytes in the manner of nanoGPT, which opens its data for each batch."""

import sys

import numpy as np
import torch

STEPS = int(sys.argv[3])
BATCH = 16
LENGTH = 64
WIDTH = 128

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(WIDTH, nhead=4, dim_feedforward=4 * WIDTH, dropout=0, batch_first=True)
model = torch.nn.Sequential(
    torch.nn.Embedding(256, WIDTH), torch.nn.TransformerEncoder(layer, 4), torch.nn.Linear(WIDTH, 256)
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for step in range(STEPS):
    data = np.memmap(f"{sys.argv[1]}/train.bin", dtype=np.uint8, mode="r")
    starts = torch.randint(len(data) - LENGTH - 1, (BATCH,))
    batch = torch.stack([torch.from_numpy(data[start : start + LENGTH + 1].astype(np.int64)) for start in starts])
    loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        torch.save(model.state_dict(), f"{sys.argv[2]}/model.pt")
