"""What the comparison of two files sets aside, and what it never does."""

import gzip
import io
import tarfile
import time
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.catalog.verdicts import TOLERANCE, Occasion
from arno.catalog.verdicts.assessments import finding_from
from arno.catalog.verdicts.files import FileComparison
from arno.catalog.verdicts.names import Pairing
from arno.catalog.verdicts.texts import TextComparison, TextKind
from arno.catalog.verdicts.value_comparison import ValueComparison

THEN = datetime(2027, 1, 4, 3, 4, 5, 678000, tzinfo=UTC)
NOW = datetime(2027, 3, 17, 15, 26, 37, 123000, tzinfo=UTC)
OCCASIONS = tuple(
    Occasion(((moment.timestamp() - 10, moment.timestamp() + 50),), frozenset({job}), frozenset({attempt}))
    for moment, job, attempt in ((THEN, "job1", "ab12/1/1"), (NOW, "job2", "ab12/2/1"))
)
DATE_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "[%Y-%m-%d %H:%M:%S,123]",
    "%Y-%m-%dT%H:%M:%S.%f+00:00",
    "%Y-%m-%dT%H:%M:%SZ",
    "outputs/%Y-%m-%d/%H-%M-%S",
    "run_%Y%m%d_%H%M%S",
    "%Y-%m-%d",
    "%a %b %e %H:%M:%S %Y",
    "%a %b %e %H:%M:%S UTC %Y",
    "%B %d, %Y at %I:%M %p",
    "%a, %d %b %Y %H:%M:%S",
    "%m/%d/%Y %H:%M:%S",
    "%d/%m/%Y %H:%M",
    "%H:%M:%S",
]
TIMINGS = [
    "took {:.2f}s",
    "Elapsed time: {:.4f}",
    "elapsed 0:00:{:02.0f}",
    "Finished epoch 3 in {:.1f} seconds",
    "{:.1f}s elapsed",
    "iter 10: loss 2.1034, time {:.2f}ms",
    "mfu {:.2f}%",
    "{{'train_runtime': {:.3f}}}",
    "{:.1f} samples/s",
    "real\t0m{:.3f}s",
    "10/10 - {0:.0f}s {0:.0f}ms/step",
]


@pytest.fixture(autouse=True, scope="module")
def clock_in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def of_texts(old, new, name="arno-stdout.log"):
    comparison = TextComparison(name, TextKind.of(name), TOLERANCE, OCCASIONS)
    return finding_from(comparison.observe(io.StringIO(old, newline="\n"), io.StringIO(new, newline="\n")))


@pytest.fixture
def of_files(tmp_path):
    """Compare what `write(path, 0)` makes with what `write(path, 1)` does."""

    def compare(name, write):
        paths = [tmp_path / side / name for side in ("old", "new")]
        for side, path in enumerate(paths):
            path.parent.mkdir(exist_ok=True)
            write(path, side)
        assert paths[0].read_bytes() != paths[1].read_bytes()
        values = ValueComparison(TOLERANCE, OCCASIONS, observe_refs=None)
        return finding_from(FileComparison(values, tmp_path / "scratch").observe(*paths, name))

    return compare


def bar(states, score):
    drawn = (f"\r{n}%|{'#' * (n // 10):10}| {n}/100 [00:0{n % 7}<00:01, {len(states)}.5it/s" for n in [*states, 100])
    return ", loss=9]".join(drawn) + f", loss={score}]\n"


def test_a_divergence_quotes_both_lines_with_their_number():
    finding = of_texts("start\naccuracy 0.5217\n", "start\naccuracy 0.4902\n")
    assert finding.divergence == "arno-stdout.log, line 2 was 'accuracy 0.5217', and is 'accuracy 0.4902'"


def test_a_line_that_only_one_text_has_is_quoted():
    assert of_texts("a\n", "a\nb\n").divergence == "arno-stdout.log, line 2 is only in the rerun: 'b'"


def test_a_long_line_is_quoted_where_it_differs():
    divergence = of_texts("x" * 9000 + " 17", "x" * 9000 + " 18").divergence
    assert divergence.endswith("x 18'")
    assert len(divergence) < 200


@pytest.mark.parametrize("form", DATE_FORMATS)
def test_the_time_of_the_run_is_set_aside_in_a_log(form):
    finding = of_texts(f"{THEN:{form}} ready\n", f"{NOW:{form}} ready\n")
    assert finding.set_aside == {"the date of the run": ("arno-stdout.log",)}


@pytest.mark.parametrize("form", DATE_FORMATS)
def test_any_other_date_is_a_result(form):
    other = NOW + timedelta(days=3, minutes=7)
    assert of_texts(f"peak on {THEN:{form}}\n", f"peak on {other:{form}}\n").verdict == "different"


def test_a_target_may_keep_another_time_zone():
    ahead = timedelta(hours=5, minutes=30)
    assert of_texts(f"{THEN + ahead:%F %T} go\n", f"{NOW + ahead:%F %T} go\n").verdict == "equivalent"


def test_seconds_since_the_epoch_are_a_date():
    assert of_texts(f"at {THEN.timestamp()}\n", f"at {NOW.timestamp()}\n").verdict == "equivalent"


@pytest.mark.parametrize("name", ["a.csv", "log.csv", "a.tsv", "a.jsonl", "a.dat", "table.txt", "table.md"])
def test_a_date_in_a_table_is_never_set_aside(name):
    assert of_texts(f"{THEN:%F %T},3\n", f"{NOW:%F %T},3\n", name).verdict == "different"


def test_a_document_may_say_when_it_was_made():
    assert of_texts(f"Generated on {THEN:%F}.\n", f"Generated on {NOW:%F}.\n", "report.md").verdict == "equivalent"
    summaries = (f"Date:   {moment:%a, %d %b %Y}   F: 2\nTime:     {moment:%T}   AIC: 3\n" for moment in (THEN, NOW))
    assert of_texts(*summaries, "summary.txt").verdict == "equivalent"


@pytest.mark.parametrize("form", TIMINGS)
def test_timings_are_set_aside_in_a_log_only(form):
    assert of_texts(form.format(1.25), form.format(12.5)).set_aside == {"timings": ("arno-stdout.log",)}
    assert of_texts(form.format(1.25), form.format(12.5), "results.txt").verdict == "different"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("half-life 3.2 s", "half-life 3.9 s"),
        ("mean reaction time: 512 ms", "mean reaction time: 498 ms"),
        ("Time = 0.5 s", "Time = 0.6 s"),
        ("the journey took 45 minutes", "the journey took 50 minutes"),
        ("it took 12 steps", "it took 13 steps"),
        ("finished in 12 moves", "finished in 13 moves"),
        ("speed 3.2 m/s", "speed 3.4 m/s"),
        ("eta: 0.1", "eta: 0.2"),
        ("best lap 01:02:03", "best lap 01:02:04"),
        ("accuracy 52%", "accuracy 49%"),
        ("correct 52/100", "correct 49/100"),
        ("took 1.2s, score 0.52", "took 1.3s, score 0.49"),
        (f"{THEN:%F %T},123", f"{NOW:%F %T},456"),
        ("2020-01-01 10:00:05.00001", "2020-01-01 10:00:05.00002"),
        ("count 100000000000000000001", "count 100000000000000000002"),
        ("code 007", "code 7"),
        ("p = 1e-08", "p = 1e-06"),
        ("mass 1.00001e10", "mass 1.00002e10"),
        ("mass 1.00001D+10", "mass 1.00002D+10"),
        ("version 1.00001.2", "version 1.00002.2"),
        ("score 0.52\rdone", "score 0.49\rdone"),
        ("/scratch/ada-results1/a", "/scratch/ada-results2/a"),
    ],
)
def test_a_result_that_looks_like_noise_is_different(old, new):
    assert of_texts(f"{old}\n", f"{new}\n").verdict == "different"


def test_numbers_in_a_table_have_the_tolerance():
    assert of_texts("a,0.52170,1\n", "a,0.52171,1.00001\n", "t.csv").verdict == "equivalent"
    assert of_texts("a,0.52170,1\n", "a,0.52190,1\n", "t.csv").verdict == "different"


def test_a_bar_counts_only_in_its_last_state():
    assert of_texts(bar([0, 40], 0.5), bar([0, 10, 70], 0.5)).verdict == "equivalent"
    assert of_texts(bar([0, 40], 0.5), bar([0, 10, 70], 0.6)).verdict == "different"


def test_a_message_that_interrupts_a_bar_counts():
    def log(state, message):
        return f"\r{state}%|#| {state}/100 [00:01<00:01, 5.0it/s]{message}\n"

    assert of_texts(log(10, "saved 3"), log(20, "saved 3")).verdict == "equivalent"
    assert of_texts(log(10, "saved 3"), log(20, "saved 4")).verdict == "different"


def test_the_folders_of_the_two_runs_are_set_aside():
    old = "cwd: /a/scratch/job1-abcd_123/code\nout: /a/steps/ab12/1/1/out/x\n"
    new = "cwd: /b/c/scratch/job2-zyxw9876/code\nout: /a/steps/ab12/2/1/out/x\n"
    assert of_texts(old, new, "hydra.yaml").set_aside == {"the paths of Arno's own folders": ("hydra.yaml",)}


results = st.one_of(st.integers(0, 10**12).map(str), st.floats(0.01, 999).map("{:.3f}".format))
log_lines = st.tuples(st.sampled_from(["bar", *DATE_FORMATS, *TIMINGS]), st.booleans(), results)


def printed(lines, moment, random):
    """A log in which each line has a result, beside something that varies from run to run."""
    text = ""
    for noise, result_is_first, result in lines:
        if noise == "bar":
            text += bar(sorted(random.sample(range(100), random.randrange(5))), result)
            continue
        if noise in TIMINGS:
            varying = noise.format(random.uniform(0, 50))
        else:
            varying = f"{moment + timedelta(seconds=random.uniform(0, 40)):{noise}}"
        separator = "\n" if noise.startswith("real") else ", "
        text += separator.join([f"score {result}", varying][:: 1 if result_is_first else -1]) + "\n"
    return text


@given(st.lists(log_lines, min_size=1, max_size=8), st.randoms(use_true_random=False), results)
def test_two_logs_differ_exactly_if_a_result_does(lines, random, other):
    recorded = printed(lines, THEN, random)
    assert of_texts(recorded, printed(lines, NOW, random)).verdict == "equivalent"

    place = random.randrange(len(lines))
    *noise, result = lines[place]
    if float(other) != float(result):
        changed = [*lines[:place], (*noise, other), *lines[place + 1 :]]
        divergence = of_texts(recorded, printed(changed, NOW, random)).divergence
        assert result in divergence
        assert other in divergence


@given(st.text(), st.text())
def test_any_two_texts_of_a_log_get_a_verdict(old, new):
    assert of_texts(old, new).verdict in ("equivalent", "different")


def test_names_are_paired_only_across_the_dates_of_the_runs():
    old = {f"outputs/{THEN:%F/%H-%M-%S}/a.log", "day=2020-01-01/part.csv"}
    new = {f"outputs/{NOW:%F/%H-%M-%S}/a.log", "day=2020-01-02/part.csv"}
    pairing = Pairing(old, new, OCCASIONS)
    assert pairing.pairs == {"outputs/2027-01-04/03-04-05/a.log": "outputs/2027-03-17/15-26-37/a.log"}
    assert pairing.only_recorded == ["day=2020-01-01/part.csv"]


def write_figure(path, moment, number):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2, 2))
    axes = figure.subplots()
    axes.imshow([[1, 2], [3, 4]])
    axes.plot([0, 1], [0, number / 4], "o-")
    axes.scatter([0, 1], [1, 0], s=[5, 9])
    axes.bar([0], [1], hatch="/")
    dates = {".pdf": {"CreationDate": moment}, ".svg": {"Date": moment}, ".png": {"Creation Time": str(moment)}}
    figure.savefig(path, metadata=dates[path.suffix])


def write_zip(path, moment, number):
    array = io.BytesIO()
    np.save(array, np.array([float(number)]))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("weights.npy", moment.timetuple()[:6]), array.getvalue())


def write_gzip(path, moment, number):
    path.write_bytes(gzip.compress(f"a,{number}\n".encode(), mtime=moment.timestamp()))


def write_tar(path, moment, number):
    entry = tarfile.TarInfo("a.txt")
    entry.size, entry.mtime = 1, moment.timestamp()
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(entry, io.BytesIO(str(number).encode()))


def write_workbook(path, moment, number):
    import openpyxl

    book = openpyxl.Workbook()
    book.properties.created = moment.replace(tzinfo=None)
    book.active.append([datetime(2020, 1, 1, 10, 0, number)])
    book.save(path)


def write_word_file(path, moment, number):
    import docx

    document = docx.Document()
    document.core_properties.modified = moment
    document.add_paragraph(f"The score is {number}.")
    document.save(path)


WRITERS = {
    "a.pdf": write_figure,
    "a.svg": write_figure,
    "a.png": write_figure,
    "a.npz": write_zip,
    "a.csv.gz": write_gzip,
    "a.tar.gz": write_tar,
    "a.tgz": write_tar,
    "a.xlsx": write_workbook,
    "a.docx": write_word_file,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_was_saved_at_another_time_is_equivalent(of_files, name):
    finding = of_files(name, lambda path, side: WRITERS[name](path, (THEN, NOW)[side], 1))
    assert finding.verdict == "equivalent"
    assert next(iter(finding.set_aside)).startswith("when and ")


@pytest.mark.parametrize("name", WRITERS)
def test_such_a_file_with_other_contents_is_different(of_files, name):
    assert of_files(name, lambda path, side: WRITERS[name](path, (THEN, NOW)[side], 1 + side)).verdict == "different"


@pytest.mark.parametrize("name", [*WRITERS, "a.json", "a.npy", "a.parquet", "a.safetensors", "a.xz", "a.bz2", "a.bin"])
@pytest.mark.parametrize("start", [b"", b"\xff\0", b"PK\x03\x04", b"\x1f\x8b\x08"])
def test_a_file_that_is_not_what_its_name_says_is_different(of_files, name, start):
    assert of_files(name, lambda path, side: path.write_bytes(start + b"ab"[side:])).verdict == "different"


def test_a_compressed_table_keeps_its_dates(of_files):
    def write(path, side):
        path.write_bytes(gzip.compress(f"created {(THEN, NOW)[side]:%F},1\n".encode()))

    assert of_files("a.csv.gz", write).verdict == "different"
