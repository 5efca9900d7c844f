"""Exports name what lies on S3 as the programs that read them expect."""

import json
from pathlib import Path

from rocrate.rocrate import ROCrate

from arno import Site
from arno.namespace import s3


def test_a_sweep_over_a_source_with_an_odd_key_is_exported_whole(site_lab):
    bucket = Site.load().zones["internal"].removeprefix("s3://").replace("{project}", Site.load().project)
    s3.filesystem(Site.load().s3).pipe_file(f"{bucket}/given/box #1 50%/a.txt", b"river")
    site_lab.code(f"""
        @step
        def count(texts, n): return n
        @flow
        def main():
            texts = source("s3://{bucket}/given/box #1 50%")
            return [count(texts, n).value for n in range(3)]
    """)
    site_lab.run()

    lines = Path(site_lab.arno("export", "last").json["path"]).read_text().splitlines()
    ends = [event for event in map(json.loads, lines) if event["eventType"] == "COMPLETE"]
    assert [event["job"]["name"] for event in ends] == ["main.count[1]", "main.count[2]", "main.count[3]", "main"]
    (source,) = ends[0]["inputs"]
    assert f"{source['namespace']}/{source['name']}" == f"s3://{bucket}/given/box #1 50%"

    crate = ROCrate(site_lab.arno("export", "last", "--format", "rocrate").json["path"])
    assert crate.get(f"s3://{bucket}/given/box%20%231%2050%25/")
