"""The worker's entry point. It runs the step in a child, so that it can report even a crash, and writes last."""

import json
import os
import select
import shutil
import signal
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from arno import host
from arno.code import libraries
from arno.encoding import canonical
from arno.errors import ArnoError
from arno.namespace.access import Access
from arno.namespace.documents import Incompatible
from arno.namespace.jobs import DISK_FULL, REPEATED, REPORTED, Installed, Outcome, Spec
from arno.namespace.layout import AttemptFolder
from arno.namespace.storage import Storage
from arno.patience import Away
from arno.worker import body
from arno.worker.body import Report
from arno.worker.endings import GPU_FULL, by_status, describe_status, is_disk_full
from arno.worker.job import Job, die_with_parent
from arno.worker.reporter import Reporter

# TERM is a cancel or a preemption. USR1 is the warning that Arno asks Slurm for before the time limit.
_STOPS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


def main(argv: list[str]) -> int:
    name, address, access = argv
    try:
        return Supervisor(name, AttemptFolder(address), Access.model_validate_json(access)).run()
    except (ArnoError, OSError) as error:
        if is_disk_full(error):
            return DISK_FULL
        print(error if isinstance(error, Incompatible) else f"{type(error).__name__}: {error}", file=sys.stderr)
        return os.EX_TEMPFAIL if isinstance(error, Away) else 1


class Supervisor:
    def __init__(self, name: str, attempt: AttemptFolder, access: Access) -> None:
        self.name, self.attempt, self.access = name, attempt, access
        self.storage = Storage(access)
        self.signals: list[int] = []

    def run(self) -> int:
        spec = Spec.load(self.storage, self.attempt.spec, self.access.visibility_seconds)
        # An attempt runs once: a scheduler that starts it again must not write over the first start.
        if self.storage.stat(self.attempt.status) or self.storage.stat(self.attempt.stop):
            return REPEATED
        job = Job.create(self.access, spec, self.name)
        try:
            reporter = Reporter(job, self.storage)
            reporter.status.save(self.storage, self.attempt.status)
            report, peak = self._oversee(job, reporter)
            return self._conclude(job, reporter, report, peak)
        finally:
            shutil.rmtree(job.work, ignore_errors=True)

    def _oversee(self, job: Job, reporter: Reporter) -> tuple[Report, int]:
        (output, to_output), (result, to_result) = os.pipe(), os.pipe()
        kills = host.oom_kills()
        if not (child := os.fork()):
            _be_the_step(job, to_output, to_result)

        def hear(number: int, _: Any) -> None:
            self.signals.append(number)
            with suppress(OSError):
                job.told_to_stop.touch()

        for number in _STOPS:
            signal.signal(number, hear)
        os.close(to_output)
        os.close(to_result)
        reporter.thread.start()
        answer = bytearray()
        sinks: dict[int, Any] = {output: reporter.write, result: answer.extend}
        deadline, ended = None, 0
        while not ended:
            _pump(sinks, 0.1 if result in sinks else 0.001)
            if deadline is None and (self.signals or reporter.stop_asked.is_set()):
                deadline = time.monotonic() + job.spec.stop_seconds
                with suppress(OSError):
                    job.told_to_stop.touch()
                    if job.spec.allocation.kind == "process" or signal.SIGTERM not in self.signals:
                        job.unheard.touch()
                os.kill(child, signal.SIGTERM)
            elif deadline and time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            ended, wait_status, usage = os.wait4(child, os.WNOHANG)
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)  # whatever the step left running
        for _ in range(256):
            if not _pump(sinks, 0):
                break
        status = os.waitstatus_to_exitcode(wait_status)
        if answer and not status:
            report = Report.model_validate(json.loads(answer))
        else:
            message = f"The step's process {describe_status(status)}."
            report = Report(outcome=Outcome(ending=by_status(status), error_type="Crash", message=message))
        stopped = deadline or self.signals or job.told_to_stop.exists()
        if stopped and report.manifest:
            message = "The step was told to stop before it ended, so what it gave is not taken as its result."
            report = Report(outcome=Outcome(ending="interrupted", error_type="Stopping", message=message))
        ending = report.outcome.ending
        if stopped:
            ending = "timeout" if signal.SIGUSR1 in self.signals else "interrupted"
        elif ending == "lost" and host.oom_kills() > kills:
            ending = "memory"
        elif report.outcome.error_type == "ProgramFailed" and any(
            s.encode() in reporter.log[-20_000:] for s in GPU_FULL
        ):
            ending = "gpu_memory"
        outcome = report.outcome.model_copy(update={"ending": ending})
        return Report(outcome=outcome, manifest=report.manifest), usage.ru_maxrss * 1024

    def _conclude(self, job: Job, reporter: Reporter, report: Report, peak: int) -> int:
        outcome = report.outcome
        if outcome.ending != "done":
            if outcome.ending == "disk" or not self.storage.names(self.attempt.shards):
                with suppress(OSError):  # the outcome matters more, and `arno gc` takes what stays
                    self.storage.remove(self.attempt.out)
            reporter.write((outcome.traceback or f"{outcome.message}\n").encode(errors="replace"))
        outcome = outcome.model_copy(update={"status": reporter.finish(peak)})
        Installed(libraries=libraries.installed()).save(self.storage, self.attempt.installed)
        outcome.save(self.storage, self.attempt.outcome)
        if not report.manifest:
            return REPORTED
        report.manifest.save(self.storage, self.attempt.manifest)
        return 0


def _pump(sinks: dict[int, Any], timeout: float) -> bool:
    ready, _, _ = select.select(list(sinks), [], [], timeout)
    for pipe in ready:
        if data := os.read(pipe, 2**16):
            sinks[pipe](data)
        else:
            os.close(pipe)
            del sinks[pipe]
    return bool(ready)


def _be_the_step(job: Job, output: int, result: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        die_with_parent()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = open(1, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        os.environ["PYTHONUNBUFFERED"] = "1"
        report = body.execute(job)
        sys.stdout.flush()
        with open(result, "wb") as pipe:
            pipe.write(canonical(report.model_dump(mode="json")))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
