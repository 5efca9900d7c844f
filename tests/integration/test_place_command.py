"""`arno place`, on the example of a campus."""

import pytest

from support.sites import CAMPUS, FILE


@pytest.mark.parametrize(
    ("flags", "target", "nodes", "said"),
    [
        ("--gpus 1 --gpu-memory 8GB --minutes 5", "gb10", 1, "fits on the desk"),
        ("--gpus 1 --gpu-memory 45GB --interactive --minutes 120", "gb10", 1, "interactive"),
        ("--gpus 1 --gpu-memory 45GB --interactive --users 200", "xe7745", 1, "at most 4 users"),
        ("--gpus 1 --gpu-memory 8GB --minutes 600", "xe7745", 1, "long"),
        ("--gpus 1 --gpu-memory 8GB --minutes 600 --sensitivity restricted", "gb10", 1, "clearance costs it xe7745"),
        ("--gpus 8 --gpu-memory 20GB", "xe7745", 1, "it has 1 GPU"),
        ("--gpus 4 --gpu-memory 70GB --interconnect", "xe9640", 1, "interconnect"),
        ("--gpus 4 --gpu-memory 70GB --interconnect --premium", "dgx", 1, "premium"),
        ("--gpus 8 --interconnect", "dgx", 1, "fits in 1 node"),
        ("--gpus 16 --interconnect", "xe9640", 4, "spans two switches"),
        ("--nodes 2 --interconnect", "xe9640", 2, "interconnect"),
        ("--gpus 4 --interconnect --sensitivity restricted", None, 0, "De-identify the data and have that approved"),
        (
            "--gpus 1 --gpu-memory 200GB",
            None,
            0,
            "gb10: it has 100 GB shared by CPU and GPU, not 200 GB\n  xe7745: its GPUs have 96",
        ),
    ],
)
def test_the_campus_cases(lab, flags, target, nodes, said):
    answer = lab.arno("place", "--site", FILE, "--offline", *flags.split(), expect=0 if target else 2)
    reasons = {verdict["target"]: verdict["reason"] for verdict in answer.json["considered"]}
    assert answer.json["target"] == target
    assert answer.json["nodes"] == nodes
    assert reasons.keys() == CAMPUS.targets.keys()
    assert said in (reasons[target] if target else answer.err)
