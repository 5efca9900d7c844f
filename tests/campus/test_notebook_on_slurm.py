"""A step that was defined in a cell travels to a cluster."""

from support.kernels import CELLS
from support.kernels import kernel as kernel


def test_a_step_of_a_cell_runs_on_slurm(site_lab, kernel):
    run = kernel(*CELLS[:3], "@step\ndef work(n): return [helper(n), 'SLURM_JOB_ID' in os.environ]")
    assert run("@flow\ndef main(): return work.with_options(on='xe9640')(7).value", "result = main()")["result"] == [
        42,
        True,
    ]
    assert site_lab.arno("show", "last").step("work")["target"] == "xe9640"
