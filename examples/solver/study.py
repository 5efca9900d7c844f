"""A parameter study of an MPI solver, and then a search for its best time step. It needs mpicc and mpiexec."""

import json

from arno import Context, Needs, Ref, flow, step, summarize


@step(files=["solver.c"])
def build(ctx: Context) -> None:
    ctx.run(["mpicc", "-O2", "solver.c", "-o", ctx.out / "solver", "-lm"])


@step(needs=Needs(cpus=2, ranks=2, resumable=True))
def solve(ctx: Context, solver: Ref, re: float, cfl: float) -> dict:
    ctx.run([solver, re, cfl], launcher="mpi", cwd=ctx.out, checkpoints="state", metrics="residuals.csv")
    return json.loads((ctx.out / "result.json").read_text())


@flow
def study(re: list[float] = [100, 200, 400, 800, 2000, 4000], cfl: float = 0.3) -> None:  # noqa: B006
    """Solve at each Reynolds number. Those that diverge do not stop the others."""
    results = solve.map(build() / "solver", re, cfl).result(raise_on_failure=False)
    diverged = [result.label for result in results if not isinstance(result, Ref)]
    summarize(f"{len(re) - len(diverged)} of {len(re)} points gave a result. Diverged: {', '.join(diverged) or 'none'}")


@flow
def search(re: float = 400, rounds: int = 4, at_once: int = 3) -> dict:
    """Find the time step that converges soonest. A second start asks for the same trials, and reuses them."""
    import optuna

    solver = build() / "solver"
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=at_once, constant_liar=True)
    tuning = optuna.create_study(sampler=sampler)
    for _ in range(rounds):
        trials = [tuning.ask() for _ in range(at_once)]
        steps = [trial.suggest_float("cfl", 0.05, 1, step=0.001) for trial in trials]
        for trial, result in zip(trials, solve.map(solver, re, steps).result(raise_on_failure=False), strict=True):
            tuning.tell(trial, result.value["iterations"] if isinstance(result, Ref) else 10_000)
    return {"cfl": round(tuning.best_params["cfl"], 3), "iterations": tuning.best_value}
