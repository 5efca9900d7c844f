"""The tables. A row holds the columns that queries need, and in `document` the whole of what it indexes."""

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

REVISION = "0003"
metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("document", JSON, nullable=False),
    Column("driver", Text),
    Column("heartbeat", Double),
    Column("cancel", Boolean),
    Index("runs_by_time", "project", "started"),
)

calls = Table(
    "calls",
    metadata,
    Column("run", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("occurrence", Integer, primary_key=True),
    Column("generation", Integer),
    Column("state", Text, nullable=False),
    Column("document", JSON, nullable=False),
    Column("facts", Text),  # see `call_facts.py`; any change to the row empties it
    Index("calls_by_generation", "key", "generation"),
)

# A key includes its project, so `generations` and `attempts` need no project in their primary keys.
generations = Table(
    "generations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("generation", Integer, primary_key=True),
    Column("project", Text, nullable=False),
    Column("private", Boolean, nullable=False),
    Column("address", Text),
    Column("digest", Text),
    Index("generations_by_address", "address"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("generation", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("project", Text, nullable=False),
    Column("shape", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("submitted", Double, nullable=False),
    Column("document", JSON, nullable=False),
    Index("attempts_by_shape", "shape", "submitted"),
    Index("attempts_by_state", "state", "project"),
)

# What each artifact was made from, or refers to in its value.
edges = Table(
    "edges",
    metadata,
    Column("output", Text, primary_key=True),
    Column("input", Text, primary_key=True),
    Index("edges_by_input", "input"),
)

releases = Table(
    "releases",
    metadata,
    Column("project", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("document", JSON, nullable=False),
)

environments = Table(
    "environments",
    metadata,
    Column("project", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("env", Text, primary_key=True),
    Column("libraries", JSON, nullable=False),
)
