"""The cap and the peak of GPU memory. A script stands for nvidia-smi, since no GPU is at hand."""

import os
import subprocess
import sys

import pytest

from arno.system import host
from support.lab import REPOSITORY

DESK = 'targets.gb10 = {kind = "process", cpus = 2, memory = "8GB", gpus = 1, unified_memory = true}'
# A process says what it uses by writing a file with its id as the name.
NVIDIA_SMI = """\
    #!/bin/bash
    [[ $1 = --query-compute-apps* ]] || exec echo '[N/A]'
    echo "1, GPU-a, 50000"
    for file in {}/used-*; do echo "${{file##*-}}, GPU-a, $(cat $file)"; done 2>/dev/null
"""
FLOW = """
    @step(version=1, needs=Needs(gpus=1, gpu_memory="1GB"))
    def train(ctx, folder, megabytes, seconds):
        ctx.run(["sh", "-c", f"echo {megabytes} >{folder}/used-$$; echo $PYTORCH_CUDA_ALLOC_CONF >{ctx.out}/cap; exec sleep {seconds}"])
    @flow
    def main(megabytes: int, seconds: int): return (train(os.getcwd(), megabytes, seconds) / "cap").path().read_text()
"""


@pytest.fixture
def desk(lab, monkeypatch):
    lab.write("bin/nvidia-smi", NVIDIA_SMI.format(lab.folder)).chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.folder}/bin:{os.environ['PATH']}")
    lab.overlay(DESK)
    lab.code(FLOW)
    return lab


@pytest.mark.parametrize(("visible", "mebibytes"), [("2,0", [30, 10]), ("GPU-a", [10]), ("5,6", [10, 20]), ("", [])])
def test_the_sizes_are_those_of_the_visible_gpus(lab, monkeypatch, visible, mebibytes):
    lab.write("bin/nvidia-smi", "#!/bin/sh\necho 10; echo 20; echo 30").chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert host.gpu_sizes() == [size * 2**20 for size in mebibytes]


def test_a_steps_programs_inherit_its_cap_and_their_peak_is_recorded(desk, monkeypatch):
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "expandable_segments:True")
    answer = desk.run("--megabytes", 900, "--seconds", 5)
    own, _, fraction = answer.result.partition(",per_process_memory_fraction:")
    assert own == "expandable_segments:True"
    assert float(fraction) == pytest.approx(1e9 / host.memory("MemTotal"), abs=1e-5)
    assert answer.step("train")["attempts"][0]["peak_gpu_memory"] == 900 * 2**20
    assert "943.7 MB on a GPU" in desk.text("show", "last").out


def test_jax_and_tensorflow_take_shared_memory_only_as_they_need_it(desk):
    desk.code("""
        @step(version=1, needs=Needs(gpus=1))
        def settings(): return [os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]]
        @flow
        def main(): return settings().value
    """)
    assert desk.run().result == ["false", "true"]


def test_a_program_that_ignores_the_cap_is_stopped_and_not_tried_again_where_it_cannot_fit(desk):
    answer = desk.run("--megabytes", 7000, "--seconds", 300, expect=1)
    assert answer.endings("train") == ["gpu_memory"]
    assert "ran out of GPU memory" in answer.err


@pytest.mark.long
def test_the_gpu_check_can_be_rehearsed_on_a_cpu():
    done = subprocess.run(
        [sys.executable, "-m", "infra.gpu_check", "--cpu"], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok ") == 8, done.stdout + done.stderr
