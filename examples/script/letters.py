from pathlib import Path

import numpy as np


def pairs_in(folder: Path) -> np.ndarray:
    """How often each byte follows each other."""
    data = np.frombuffer(b"".join(file.read_bytes() for file in sorted(folder.glob("*.txt"))), np.uint8)
    counts = np.zeros((256, 256))
    np.add.at(counts, (data[:-1], data[1:]), 1)
    return counts
