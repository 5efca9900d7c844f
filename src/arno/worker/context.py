"""What a running step can do."""

import io
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, cast

from arno.encoding import decode
from arno.errors import ArnoError, Refused
from arno.labels import spliced
from arno.namespace import executables, layout, release_folders
from arno.namespace.cache import fetch
from arno.namespace.storage import join
from arno.ref import File, Ref
from arno.worker import programs, unkept
from arno.worker.ctx_map import spread
from arno.worker.folder_watch import FolderWatch
from arno.worker.job import VARIABLE, Job
from arno.worker.leavings import Leavings
from arno.worker.metrics_files import MetricsFiles
from arno.worker.observing import messages, unobserved
from arno.worker.printed_metrics import PrintedMetrics
from arno.worker.printed_streams import PrintedStreams
from arno.worker.step_errors import Stopping, Unfit
from arno.worker.step_state import StepState

if TYPE_CHECKING:
    from distributed import Client
    from pyspark.sql import SparkSession

StrPath = str | os.PathLike[str]


class Context(StepState):
    """A running step's access to its inputs, its output and its machine.

    A step gets the context as its first argument, if that is named `ctx` or is annotated as `Context`. `cpus`, `gpus`
    and `nodes` say what the step was given on its `target`; nominal GPUs count as none. `scratch` is a folder that is
    deleted afterwards.

    ```python
    @step
    def shout(ctx: Context, text: Ref) -> None:
        (ctx.out / "loud.txt").write_text(ctx.path(text).read_text().upper())
    ```
    """

    @classmethod
    def current(cls) -> "Context":
        """Return the running step's context. This also works within `ctx.map`, and in a program of `ctx.run`.

        ```python
        def save_square(n: int) -> None:
            (Context.current().out / f"{n}.txt").write_text(str(n * n))
        ```
        """
        if StepState._current:
            return cast(Context, StepState._current)
        if VARIABLE not in os.environ:
            raise ArnoError("Context.current() works only within a step, or in a program that a step started.")
        return cls._install(Job.load(os.environ[VARIABLE]), part=True)

    @property
    def out(self) -> Path:
        """The folder that becomes the step's artifact. Symbolic links in it are refused.

        A file that the step writes by a relative path is no part of the artifact. Arno keeps a copy, and says where.

        ```python
        (ctx.out / "table.csv").write_text("word,count")
        ```
        """
        self._out_used = True
        if not self._out.is_dir():
            self._job.make_out() if self._out == self._job.out else self._out.mkdir(parents=True, exist_ok=True)
        if self._remote:
            fetch(self._artifacts.storage, self._job.attempt.out, list(self._remote.values()), self._out)
            executables.mark(self._out, self._executable & self._remote.keys())
            self._fetched.update(self._remote)
            self._remote.clear()
        return self._out

    def path(self, ref: Ref) -> Path:
        """Return the path of a Ref's files on this host. The step must only read them.

        The files are read in place if a mount shows them, and otherwise from the local cache.

        ```python
        texts = [file.read_text() for file in ctx.path(notes).glob("*.txt")]
        ```
        """
        watch = self._job.spec.watch
        if not (watch and watch.copies_inputs):
            return self._artifacts.path(_as_ref(ref))
        if ref not in self._copies:  # An earlier attempt of this command tried to write to its inputs.
            self._copies[ref] = self.copy(_as_ref(ref))
        return self._copies[ref]

    def uri(self, ref: Ref) -> str:
        """Return where each of the step's nodes can read a Ref's files in place: a path on a mount, or else in S3.

        ```python
        with ctx.dask():
            rows = len(dask.dataframe.read_parquet(ctx.uri(table)))
        ```
        """
        place = self._artifacts.in_place(_as_ref(ref))
        if not (place.startswith("s3://") and self._has_spark_without_s3):
            return place
        if self.nodes > 1:
            raise Unfit(
                f"Spark cannot read S3 on {self.target}, since it lacks Hadoop's connector. "
                "Add the jars of hadoop-aws to Spark there, or give the target a mount."
            )
        print("Spark lacks Hadoop's connector to S3, so it reads a copy in the local cache.", flush=True)
        return str(self.path(ref))

    def open(self, ref: Ref, mode: Literal["rb", "r"] = "rb") -> IO[Any]:
        """Stream one file of a Ref, as bytes or as UTF-8 text, with no local copy.

        ```python
        with ctx.open(texts / "flood.txt", "r") as file:
            lines = sum(1 for _ in file)
        ```
        """
        if mode not in ("rb", "r"):
            raise Refused(f"A Ref can only be read, so mode {mode!r} cannot be used. Write to ctx.out.")
        file = self._artifacts.open(_as_ref(ref))
        return io.TextIOWrapper(file, encoding="utf-8-sig") if mode == "r" else file

    def fetch(self, listing: Ref, file: File, to: StrPath) -> bool:
        """Copy one of `listing.files()` to the path `to`, and tell whether that succeeded.

        The result is False if the file is no longer as it was listed, and the step's result is then not reused. It is
        also False for a file that was listed as withdrawn.

        ```python
        for file in inbox.files():
            if ctx.fetch(inbox, file, ctx.scratch / "document"):
                print(file.path, (ctx.scratch / "document").read_bytes()[:4])
        ```
        """
        origin = join(self._artifacts.base(_as_ref(listing)), file.path)
        if not file.sha256 and file.path in self._artifacts.manifest(listing).withdrawn:
            return False
        if place := self._artifacts.storage.local(origin):
            messages.input_lies_at(place)
        with suppress(FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
            if self._artifacts.storage.transfer(origin, os.path.abspath(to), file.size) == file.sha256:
                return True
            os.unlink(to)  # No record would say that the step had read these other contents.
        self._unkeyed = "a file changed after it was listed"
        return False

    def carry(self, earlier: Ref, paths: Iterable[str]) -> None:
        """Make files of an earlier artifact part of this one, at the same paths, by hard link or server-side copy.

        ```python
        ctx.carry(earlier, ["vocabulary.txt"])
        ```
        """
        base = self._artifacts.base(_as_ref(earlier))
        wanted = set(paths)
        files = [file for file in self._artifacts.files(earlier.whole()) if file.path in wanted]
        if layout.is_source(earlier.address) or len(files) < len(wanted):
            raise Refused(f"ctx.carry takes a step's output and paths among its files(). {earlier!r} lacks some.")
        for file in files:
            self._artifacts.storage.duplicate(join(base, file.path), join(self._job.attempt.out, file.path), file.size)
            self._carried[file.path] = file
        self._executable |= wanted.intersection(self._artifacts.executable(earlier.whole()))

    def forbid_reuse(self, reason: str) -> None:
        """Keep this result from being reused, because it depends on something that Arno cannot see.

        The reason is shown to the user, as in "it read today's exchange rates". It must hold no restricted text.
        """
        self._unkeyed = str(reason)

    def log_metrics(self, metrics: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Add a row of numbers to the attempt's `metrics.jsonl`.

        ```python
        ctx.log_metrics(epoch=3, loss=0.3)
        ```
        """
        self._job.emit("metrics", {name: float(value) for name, value in {**(metrics or {}), **more}.items()})

    @property
    def checkpoint_due(self) -> bool:
        """Whether it is time to save: the site's interval has passed, or the job has been told to stop.

        Once a step has read this property, the signal TERM no longer ends the step at once. The step gets time to call
        `checkpoint`.

        ```python
        if ctx.checkpoint_due:
            (ctx.scratch / "epoch").write_text(str(epoch))
            ctx.checkpoint(ctx.scratch)
        ```
        """
        if threading.current_thread() is threading.main_thread():
            self._listen_for_stop()
        elif self._job.told_to_stop.exists():  # The main thread handles signals, and it may be waiting for this one.
            self._stopping = True
        return self._stopping or time.monotonic() - self._saved >= self._job.spec.checkpoint_seconds

    def _listen_for_stop(self) -> None:
        """Handle TERM with `_hear_stop`, unless the step has a handler of its own."""
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._hear_stop)
        if signal.getsignal(signal.SIGTERM) == self._hear_stop:
            # Otherwise TERM makes a system call fail while it waits for the observer, and so costs the last checkpoint.
            # Python undoes this whenever the handler is put back, as it is after `ctx.run`.
            signal.siginterrupt(signal.SIGTERM, False)

    def _hear_stop(self, *_: Any) -> None:
        """Handle a stop signal: mark this process as stopping, and tell the job's other processes through a file."""
        self._stopping = True
        with suppress(OSError):  # the signal may have reached this process alone
            self._job.told_to_stop.touch()

    def checkpoint(self, folder: StrPath) -> None:
        """Keep a copy of a folder for a later attempt. If the job has been told to stop, the step then ends.

        ```python
        (ctx.scratch / "epoch").write_text(str(epoch))
        ctx.checkpoint(ctx.scratch)
        ```
        """
        # Without this check, a later attempt could continue from data that the key does not name.
        unobserved.run(self._guard.check)
        self._checkpoints.save(Path(folder).absolute())
        self._saved = time.monotonic()
        if self._stopping:
            raise Stopping

    def restore(self) -> Path | None:
        """Return a local copy of the newest whole checkpoint of this generation, or None if there is none.

        ```python
        saved = ctx.restore()
        first = int((saved / "epoch").read_text()) + 1 if saved else 1
        ```
        """
        return self._checkpoints.restore()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Call a top-level function on each item, spread over the step's cores or GPUs. Return the results in order.

        Items and results are JSON values and Refs. What the function writes to `Context.current().out` joins the
        artifact. In a resumable step, a later attempt repeats only the unfinished items.

        ```python
        def square(n: int) -> int:
            return n * n


        @step(needs=Needs(cpus=4))
        def total(ctx: Context) -> int:
            return sum(ctx.map(square, range(100)))
        ```
        """
        shards = spread(self, function, list(items))
        files: dict[str, File] = {}
        for shard in shards:
            self._modules.update(shard.modules)
            self._executable.update(shard.executable)
            self._unkeyed = self._unkeyed or shard.unkeyed
            for file in shard.files:
                if files.setdefault(file.path, file) != file:
                    raise Refused(f"Two items of ctx.map wrote different contents to {file.path}.")
        self._artifacts.await_files(self._job.attempt.out, files.values())
        if self._artifacts.storage.local(self._job.attempt.out) == self._out:
            executables.mark(self._out, self._executable)
        else:
            self._remote |= files
            if self._out_used:  # the step may hold the path, and look for the shards' files there
                _ = self.out
        return [decode(shard.value) for shard in shards]

    def dask(self, threads: int | None = None) -> "AbstractContextManager[Client]":
        """Run a Dask cluster over the step's cores, GPUs and nodes for a `with` block, and give its `Client`.

        `threads` is the number of threads in each worker. By default it is Dask's own choice, and 1 on a GPU.

        ```python
        with ctx.dask() as client:
            squares = client.gather(client.map(square, range(100)))
        ```
        """
        from arno.worker.clusters import dask_cluster

        return dask_cluster.connected(self._job, threads)

    @contextmanager
    def spark(self, settings: Mapping[str, str | float | bool] | None = None) -> "Iterator[SparkSession]":
        """Run a Spark cluster over the step's cores, GPUs and nodes for a `with` block, and give its session.

        `settings` are Spark's own, as in `{"spark.sql.shuffle.partitions": 64}`.

        ```python
        with ctx.spark() as spark:
            rows = spark.read.parquet(ctx.uri(table)).count()
        ```
        """
        from arno.worker.clusters import spark_cluster, spark_settings

        own = spark_settings.as_texts(settings or {})
        self._has_spark_without_s3 = not spark_settings.has_library("hadoop-aws", own)
        try:
            with spark_cluster.session(self._job, own) as session:
                yield session
        finally:
            self._has_spark_without_s3 = False

    def copy(self, ref: Ref, to: StrPath | None = None) -> Path:
        """Copy a Ref's files to the folder `to`, or else into `scratch`, and return the path of the copy.

        The step may change the copy.

        ```python
        ctx.run(["./Allrun"], cwd=ctx.copy(case))
        ```
        """
        origin = self._artifacts.path(_as_ref(ref))
        folder = Path(to or tempfile.mkdtemp(dir=self.scratch)).absolute()
        top = origin.parent if origin.is_file() else origin
        folder.mkdir(parents=True, exist_ok=True)
        for name in (file.path for file in release_folders.contents(self._artifacts, ref)[1]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(top / name, folder / name)
            executables.mark(folder, executables.among(top, [name]))
        return folder / origin.name if origin.is_file() else folder

    def run(
        self,
        argv: Sequence[StrPath | Ref | float],
        launcher: Literal["torchrun", "mpi", "ray"] | None = None,
        *,
        checkpoints: StrPath | None = None,
        resume_argv: Sequence[StrPath | Ref | float] = (),
        metrics: StrPath | Sequence[StrPath] = (),
        metrics_pattern: str | Sequence[str] = (),
        cwd: StrPath | Ref | None = None,
        env: Mapping[str, StrPath | Ref | float] | None = None,
        stdin: StrPath | Ref | bool | None = None,
        keep: bool = False,
    ) -> None:
        """Run a program to its end. No shell reads `argv`, and each Ref in `argv` is replaced by the Ref's path.

        ```python
        ctx.run(["python", "train.py", data, ctx.out], env={"SEED": 1}, metrics="loss.csv")
        ```

        - `launcher`: `torchrun` and `mpi` start `Needs.ranks` processes, by default one for each GPU or node. `ray`
          runs the program once, with a Ray cluster over the step's nodes.
        - `checkpoints`: a folder that the program saves to and resumes from. Arno fills it from the newest checkpoint
          first, and keeps each save that has settled.
        - `resume_argv`: the words to run in place of `argv` when a checkpoint has been restored, for a program that
          resumes only when it is told to, as in `[*argv, "--resume"]`.
        - `metrics`: the program's own CSV, JSONL or TensorBoard logs, as files, folders or patterns. Their rows become
          the step's metrics as they are written.
        - `metrics_pattern`: regular expressions that take metrics from the lines that the program prints. Each named
          group is a metric, as in `"val loss (?P<val_loss>[^ ]+)"`.
        - `cwd`: the folder to run in, to which `checkpoints` and `metrics` are relative. By default it is the copy of
          the step's folder. A Ref is copied to `ctx.out`, and the program runs there.
        - `env`: variables to add to the program's environment.
        - `stdin`: a file for the program to read as its standard input, which is otherwise empty. With False, the step
          is refused if the program reads its standard input.
        - `keep`: add to `ctx.out` what the program prints, and each file that it makes or changes in or near the step's
          folder.
        """
        if isinstance(argv, str) or isinstance(resume_argv, str) or not argv:
            raise Refused("ctx.run takes a list of words, as in ['python', 'train.py'].")
        if resume_argv and not checkpoints:
            raise Refused("resume_argv of ctx.run needs checkpoints, the folder that the program saves to.")
        patterns = [metrics_pattern] if isinstance(metrics_pattern, str) else metrics_pattern
        printed_metrics = PrintedMetrics(self._job, patterns) if patterns else None
        folder = self.copy(cwd, self.out) if isinstance(cwd, Ref) else Path(cwd or ".").absolute()
        if not folder.is_dir():
            raise Refused(f"cwd of ctx.run must be a folder, and {folder.name} is not one.")
        if not all(isinstance(name, str) and name and "=" not in name for name in env or ()):
            raise Refused("env of ctx.run takes names and values, as in {'SEED': 1}.")

        def text(word: Any) -> str:
            return str(self.path(word) if isinstance(word, Ref) else word)

        variables = {name: text(value) for name, value in (env or {}).items()}
        places = [folder / place for place in ([metrics] if isinstance(metrics, str | os.PathLike) else metrics)]
        for place in [*places, *([folder / checkpoints] if checkpoints else [])]:
            messages.starts_empty(place)
            unkept.note_own_place(self._job, place)
        watch = FolderWatch(self._checkpoints, folder / checkpoints, places) if checkpoints else None
        words = list(map(text, resume_argv if resume_argv and watch and watch.has_restored_save else argv))
        logs = MetricsFiles(self._job, places) if places else None
        source = stdin if stdin is None or stdin is False else folder / text(stdin)
        leavings = Leavings(self._job, folder, self._lasting_names()) if keep else None
        listeners = [each.hear for each in (leavings, printed_metrics) if each]
        # A debugger needs the terminal itself.
        printed = PrintedStreams(listeners) if listeners and not self._job.is_debugged else None
        streams = printed.descriptors if printed else (None, None)
        has_succeeded = False
        try:
            programs.run(programs.Program(words, launcher, folder, variables, watch, logs, source, streams), self._job)
            has_succeeded = True
        finally:
            if printed:
                printed.close()
            if leavings and not self._job.told_to_stop.exists():
                leavings.keep(self.out, has_succeeded)
        if printed and printed_metrics:
            printed_metrics.finish()

    def _lasting_names(self) -> dict[str, str]:
        """Return names for the paths that differ from one attempt to the next."""
        arguments = spliced(self._job.spec.arguments)
        inputs = {name: ref for name, value in arguments.items() if isinstance(ref := decode(value), Ref)}
        names = {str(self.path(ref)): f"{{{name}}}" for name, ref in inputs.items()}
        return names | {str(self._job.mirror): "", str(self._out): "{out}"}

    def __reduce__(self) -> tuple[Any, ...]:
        return Context.current, ()


def _as_ref(ref: Any) -> Ref:
    """Return the argument unchanged, or raise `Refused` if the argument is not a Ref."""
    if not isinstance(ref, Ref):
        raise Refused(f"A {type(ref).__name__} was given where a Ref is needed. In the flow, pass source(location).")
    return ref
