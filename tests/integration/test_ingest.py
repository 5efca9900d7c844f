"""The ingest step, in a flow."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arno import Refused, source
from arno.tasks.research import ingestion
from support.pdfs import RECORD, pdf


@pytest.fixture
def ctx(tmp_path):
    """Stand in for the context of a step whose source is the folder `data`, which starts empty."""
    ctx = SimpleNamespace(out=tmp_path / "out", scratch=tmp_path, progress=lambda *_, **__: None)
    ctx.path = lambda _: tmp_path / "data"
    ctx.forbid_reuse = lambda reason: None
    for folder in (tmp_path / "data", ctx.out):
        folder.mkdir()
    return ctx


def test_ingest_numbers_pages_and_lists_what_it_sets_aside(ctx, tmp_path, home, tiny_model, capsys):
    tiny_model = source(tiny_model)
    data = tmp_path / "data"
    sentences = (f"The river number {n} runs down from the hills to the sea." for n in range(60))
    (data / "a.PDF").write_bytes(pdf([(20, 200, "first")], [(20, 200, "second")]))
    (data / "b.csv").write_text("Key,Said\n" + "".join(f"k{n},{said}\n" for n, said in enumerate(sentences)))
    (data / "c.docx").write_text("broken")
    (data / "d.rar").write_text("other")

    value = ingestion.ingest.body(ctx, source(data), tiny_model, id_column="key", text_columns=["said"])
    assert value["documents"] == 61
    assert value["skipped"] == 2
    table = pq.read_table(ctx.out / "passages")
    assert table.schema.field("page").type == pa.int32()
    assert [(row["id"], row["passage"], row["page"]) for row in table.to_pylist()[:3]] == [
        ("a.PDF", 0, 1),
        ("a.PDF", 1, 2),
        ("k0", 0, None),
    ]
    listed = json.loads((ctx.out / "skipped.json").read_text())
    assert [(entry["path"], entry["reason"]) for entry in listed] == [("c.docx", "damaged"), ("d.rar", "unsupported")]
    assert "2 file(s) are set aside" in capsys.readouterr().out


def test_ingest_refuses_a_line_that_is_not_json(ctx, tmp_path, home, tiny_model):
    tiny_model = source(tiny_model)
    data = tmp_path / "data"
    (data / "0.jsonl").write_text(RECORD + "\n{")
    with pytest.raises(Refused, match=r"0\.jsonl, line 2 is not JSON"):
        ingestion.ingest.body(ctx, source(data), tiny_model)
