import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.worker.metrics_files import TensorBoardLog, TextLog

ROWS = [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]
FORMS = {
    "plain.csv": "step,loss\n1,0.5\n2,0.25\n",
    "excel.csv": "\ufeffstep;loss;note\r\n1;0,5;x\r\n\r\n2;2,5E-1;y",
    "padded.tsv": "A title\n# step\t loss\n1\t 0.5\nsaved\n# step\t loss\n2\t .25\n",
    "units.csv": "step,loss\n-,nats\n1,0.5\nsaving, then going on\n2,0.25\n",
    "texts.jsonl": '{"step": "1", "loss": "0.5"},\n{"step": 2, "loss": "2.5e-1"}\n',
    "indexed.csv": ',"step","loss",val\n0,1,0.5,\n1,2,0.25,\n',
    "rows.jsonl": '{"step": 1, "loss": 0.5, "ok": true}\nnoise\n{"step": 2, "loss": 0.25, "at": "noon"}\n',
}


@pytest.mark.parametrize("name", FORMS)
@given(cuts=st.lists(st.integers(0, 90)))
def test_a_log_gives_the_same_rows_wherever_its_writer_pauses(tmp_path_factory, name, cuts):
    file, data, rows = tmp_path_factory.getbasetemp() / name, FORMS[name].encode(), []
    log = TextLog(str(file))
    for cut in [*sorted(cuts), None]:
        file.write_bytes(data[:cut])
        rows += filter(None, log.fresh(is_last=cut is None))
    assert rows == ROWS


def test_a_log_that_is_written_anew_gives_only_its_new_rows(tmp_path):
    log, rows = TextLog(str(file := tmp_path / "log.csv")), []
    for text in ("step,loss\n1,0.5\n", "", "val,step,loss\n,1,0.5\n,2,0.25\n"):
        file.write_text(text)
        rows += filter(None, log.fresh(is_last=False))
    assert rows == ROWS


def test_tensorboards_scalars_are_read_as_they_are_written(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(tmp_path))
    log = TensorBoardLog(str(next(tmp_path.iterdir())))
    for row in ROWS:
        values = [{"tag": "loss", "simple_value": row["loss"]}, {"tag": "picture", "image": {"height": 1}}]
        writer.add_event(Event(step=row["step"], summary={"value": values}))
        writer.flush()
        assert list(log.fresh(is_last=False)) == [row]
    writer.close()
