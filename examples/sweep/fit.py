"""Fits a line to noisy points. Like many training scripts, it prints its loss, and resumes only when it is told to."""

import argparse
import json
import random
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--resume", action="store_true")
options = parser.parse_args()

noise = random.Random(0)
points = [(x / 50, 3 * x / 50 + noise.gauss(0, 0.1)) for x in range(100)]
training, validation = points[::2], points[1::2]
saved = Path("out/model.json")
saved.parent.mkdir(exist_ok=True)
model = json.loads(saved.read_text()) if options.resume else {"slope": 0.0, "step": 0}

while model["step"] < options.steps:
    gradient = sum(2 * x * (model["slope"] * x - y) for x, y in training) / len(training)
    model = {"slope": model["slope"] - options.lr * gradient, "step": model["step"] + 1}
    time.sleep(0.02)  # This stands for real work.
    if model["step"] % 20 == 0:
        loss = sum((model["slope"] * x - y) ** 2 for x, y in validation) / len(validation)
        print(f"step {model['step']}: val loss {loss:.4f}")
        saved.write_text(json.dumps(model))
