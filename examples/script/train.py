"""Learns which letter follows which in some texts. It knows nothing of Arno, and needs only NumPy."""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from letters import pairs_in

parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("--lr", type=float, default=1.0)
parser.add_argument("--steps", type=int, default=200)
options = parser.parse_args()

counts = pairs_in(options.data)
state, log_file = Path("outputs/state.npz"), Path("outputs/log.csv")
state.parent.mkdir(exist_ok=True)
saved = np.load(state) if state.exists() else {"weights": np.zeros_like(counts), "step": 0}
weights, first = saved["weights"], int(saved["step"])

with log_file.open("a", buffering=1) as file:
    log = csv.writer(file)
    if not file.tell():
        log.writerow(["step", "loss"])
    for step in range(first + 1, options.steps + 1):
        chances = np.exp(weights) / np.exp(weights).sum(axis=1, keepdims=True)
        loss = -(counts * np.log(chances)).sum() / counts.sum()
        weights -= options.lr * (chances * counts.sum(axis=1, keepdims=True) - counts) / counts.sum()
        log.writerow([step, loss])
        if step % 100 == 0:
            np.savez(state, weights=weights, step=step)

np.save(options.out / "weights.npy", weights)
print(json.dumps({"began at": first, "loss": round(loss, 3)}))
