"""Every kind of stored document, with the newest version of its format. docs/reference/formats.md has each.

A kind's name is part of what is signed, so it never changes, whatever its class comes to be called.
"""

FORMATS = {
    "approval": 1,
    "attempt": 1,
    "call": 1,
    "calls": 2,  # many calls in one file; format 1 had a `call` for each
    "completion": 1,
    "declassification": 1,
    "edits": 1,
    "event": 1,
    "hold": 1,
    "installed": 1,
    "job": 3,  # a list of attempts, which are to be observed; in format 1 a job was the `spec` of its one attempt
    "lift": 1,
    "manifest": 2,  # that of a step holds its outcome; those of sources and checkpoints are still written as 1
    "mark": 1,
    "neighbourhood": 1,
    "observed": 1,
    "outcome": 1,
    "partial": 1,
    "petition": 1,
    "portal": 1,
    "record": 3,  # it holds what the step was seen to read; format 1 had the attempt and the outcome beside it too
    "release": 1,
    "request": 1,
    "restrictions": 1,
    "result": 1,
    "run": 1,
    "shard": 1,
    "spec": 2,  # it says how the attempt is to be observed
    "staged": 1,
    "stamps": 1,
    "start": 1,
    "status": 1,
    "tombstone": 1,
    "withdrawal": 1,
}
ENVELOPE = 1  # of the signature around a document
