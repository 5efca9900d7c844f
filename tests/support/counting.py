"""These helpers run a step that counts slowly and saves checkpoints."""

from support.lab import until

# The step counts until the file `gate` exists, and returns the count that it started from.
COUNTER = """
    @step(needs=Needs(resumable=True))
    def count(ctx, folder):
        saved = ctx.restore()
        n = start = int((saved / "n").read_text()) if saved else 0
        ctx.checkpoint_due
        print("counting from", start)
        while not os.path.exists(f"{folder}/gate"):
            time.sleep(0.05)
            n += 1
            if ctx.checkpoint_due:
                (ctx.scratch / "n").write_text(str(n))
                ctx.checkpoint(ctx.scratch)
        return start
    @step
    def double(ref): return 2 * ref.value
    @flow
    def main(): return double(count(os.getcwd())).value
"""


def counting(lab, *words):
    """Start the counting flow with the flags `words`, and return its driver once the step has begun to count."""
    lab.code(COUNTER)
    driver = lab.start("run", "flow.py:main", *words)
    until(lambda: "counting from" in driver.err)
    return driver


def checkpointed(lab):
    """Wait until a live attempt of the newest run has saved a checkpoint."""
    until(lambda: any(attempt.checkpoints for attempt in lab.live()))
