import os

from dagster import job, op


@op
def first():
    return 0


@op
def link(before):
    return before + 1


@job
def chain():
    value = first()
    for _ in range(int(os.environ["STEPS"]) - 1):
        value = link(value)
