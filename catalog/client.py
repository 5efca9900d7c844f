"""`arno.Catalog`: the catalog from Python, as Arrow tables."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from arno.catalog import restricted_reads
from arno.encoding import decode
from arno.errors import Refused
from arno.namespace import layout, withheld
from arno.namespace.history import Run
from arno.ref import Ref, announce_read
from arno.site.site_file import Site

if TYPE_CHECKING:
    import pyarrow as pa

    from arno.catalog.report.notebook import RunSummary

_TIMES = ("started", "ended", "created")
_HOW_READ = "from Python"


def _table(columns: str, rows: Iterable[Mapping[str, Any]]) -> "pa.Table":
    """Return an Arrow table of the rows. `columns` holds the names of the columns, separated by spaces.

    A column is text unless it is given a type below. A value that is not text goes into a text column as JSON.
    """
    import pyarrow as pa

    types = dict.fromkeys(_TIMES, pa.timestamp("ms", "UTC"))
    types |= dict.fromkeys(("pinned", "withdrawn"), pa.bool_())
    types |= dict.fromkeys(("version", "generation", "attempt", "number", "size", "calls"), pa.int64())
    types["seconds"] = pa.float64()
    types |= dict.fromkeys(("inputs", "parts"), pa.list_(pa.string()))

    def cell(name: str, value: Any) -> Any:
        if name in _TIMES:
            return value and datetime.fromtimestamp(value, UTC)
        return value if name in types or isinstance(value, str | None) else json.dumps(value)

    schema = pa.schema({name: types.get(name, pa.string()) for name in columns.split()})
    return pa.Table.from_pylist([{name: cell(name, row[name]) for name in schema.names} for row in rows], schema)


class Catalog:
    """One project's history. Name a run by its id, a prefix of the id, its name, `last`, or a release that it made."""

    def __init__(self, site: Site | None = None) -> None:
        # The import is late, since a worker may import this class and has no database library.
        from arno.catalog.archive import Archive

        self._archive = Archive(site)

    def _run(self, name: str) -> Run:
        """Return the run that a name means, or the run that published the named release. Refuse any other name."""
        from arno.catalog.naming import run_of

        return run_of(self._archive, name)

    def _read(self, name: str) -> Run:
        """Return the named run, and note that its data was read.

        The read goes in the audit trail if the run is restricted or has restricted calls. A flow that takes values
        from another run has read data of that run's sensitivity.
        """
        run = self._run(name)
        restricted_reads.record(self._archive, [run], _HOW_READ)
        announce_read(Ref(layout.run(self._archive.root(run.sensitivity), run.id), ""))
        return run

    def runs(
        self,
        limit: int | None = None,
        *,
        text: str | None = None,
        state: str | None = None,
        flow: str | None = None,
        user: str | None = None,
        since: datetime | None = None,
    ) -> "pa.Table":
        """Return a row for each run, the newest first, with its script or collection, note, calls and seconds.

        The keywords keep only some runs. `text` has words that must occur in a run's script, collection, name or note.
        """
        from arno.catalog import run_list

        earliest = since.timestamp() if since else None
        wanted = run_list.RunFilter(text=text, state=state, flow=flow, user=user, since=earliest)
        rows = (dict(row.run) | vars(row) for row in run_list.listed(self._archive, limit, wanted))
        columns = "id flow state user started ended pinned rerun_of conversation tool subject note calls seconds"
        return _table(columns, rows)

    def show(self, run: str) -> "RunSummary":
        """Return the run's state, steps and placement decisions, to display in a notebook."""
        from arno.catalog.report.notebook import summary

        found = self._run(run)
        restricted_reads.record(self._archive, [found], _HOW_READ)
        return summary(self._archive, found)

    def steps(self, run: str) -> "pa.Table":
        """Return a row for each call of a run, with its state, target and digest."""
        calls = self._archive.index.calls(self._run(run).id)
        rows = (dict(call) | {"digest": call.output and call.output.digest} for call in calls)
        return _table("name state target digest sensitivity key generation started ended", rows)

    def calls(
        self, *runs: str, step: str | None = None, where: str | Sequence[str] = (), sort: str | Sequence[str] = ()
    ) -> "pa.Table":
        """Return a row for each call of some runs, or of all, as `arno table` gives them.

        Each argument, each member of the returned value and each last metric has a column. `step` is a name or a label,
        `where` has conditions such as `"re > 500 and converged"`, and `sort` has columns, with `-` for highest first.
        """
        from arno.catalog import table

        where = [where] if isinstance(where, str) else where
        sort = [sort] if isinstance(sort, str) else sort
        rows = table.chosen(self._archive, runs, step, where, sort)
        restricted_runs = dict.fromkeys(row["run"] for row in rows if row["sensitivity"] == "restricted")
        restricted_reads.record(self._archive, map(self._archive.index.run, restricted_runs), _HOW_READ)
        for run, level in dict.fromkeys((row["run"], row["sensitivity"]) for row in rows):
            announce_read(Ref(layout.run(self._archive.root(level), run), ""))
        return table.as_arrow(table.columns(self._archive, rows))

    def checkpoints(self, run: str) -> "pa.Table":
        """Return a row for each checkpoint of a run's steps, with its size and URI."""
        archive = self._archive
        calls = archive.index.calls(self._run(run).id)
        rows = (
            dict(note) | {"step": call.name, "attempt": attempt.number, "uri": archive.storage.uri(note.address)}
            for call in calls
            for attempt in archive.index.attempts(call.key, call.generation)
            for note in attempt.checkpoints
        )
        return _table("step attempt kind number size created uri", rows)

    def releases(self) -> "pa.Table":
        """Return a row for each version of each release."""
        releases = map(withheld.now(self._archive.storage).describable, self._archive.index.releases())
        rows = (dict(release) | {"parts": sorted(release.parts)} for release in releases)
        return _table("name version run user created sensitivity withdrawn parts scores", rows)

    def parameters(self, run: str) -> dict[str, Any]:
        """Return the parameters that the run's flow was given, as far as they are JSON."""
        start = self._archive.start(self._run(run).id, clearance="restricted")
        if start.is_restricted and not start.is_stand_in:
            self._read(start.id)
        return {name: decode(value) for name, value in start.parameters.items()}

    def result(self, run: str) -> Any:
        """Return the value that the run's flow returned."""
        from arno.catalog.stored_runs import result_of

        found = self._read(run)
        # This raises for a result that cannot be read, which must not pass for None.
        result_of(self._archive.storage, found)
        return decode(self._archive.result(found).value)

    def output(self, run: str, step: str) -> Ref:
        """Return the Ref of the run's last call of a step, or of the call with a label such as `solve[re=2000]`."""
        from arno.catalog.calls import labelled_calls

        found = self._run(run)
        calls = labelled_calls(self._archive, found.id, step)
        outputs = [call.output for call, _ in calls if call.output]
        if not outputs:
            raise Refused(f"The run has no output of {step}: its state is {calls[-1][0].state}.")
        if outputs[-1].sensitivity == "restricted":
            restricted_reads.record(self._archive, [found], _HOW_READ)
        return outputs[-1]

    def lineage(self, what: str | Ref, down: bool = False) -> "pa.Table":
        """Return a row for each node of a lineage, with each node after its inputs. The column `details` is JSON."""
        from arno.catalog import by_contents, lineage

        subject = by_contents.trace(self._archive, what, down).subject
        graph = lineage.graph(self._archive, subject, down)
        restricted_reads.record_lineage(self._archive, subject.label, (node.sensitivity for node in graph.nodes))
        for node in graph.nodes:  # The details of a step hold its arguments, so they count as a read.
            if node.kind == "step":
                announce_read(Ref(node.id, node.digest or ""))
        return _table("id kind name digest uri sensitivity state inputs details", map(dict, graph.nodes))

    def diff(self, a: str, b: str) -> "pa.Table":
        """Return a row for each difference between two runs or releases."""
        from arno.catalog import diff

        runs = self._read(a), self._read(b)
        for run in runs:
            for call in self._archive.index.calls(run.id):
                if call.output:  # The call's arguments are compared, which counts as a read.
                    announce_read(call.output)
        return _table("kind step name a b", map(dict, diff.diff(self._archive, *runs)))
