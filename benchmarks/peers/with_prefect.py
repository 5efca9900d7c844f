import sys

from prefect import flow, task


@task
def link(before, n):
    return n


@flow
def chain(n: int):
    value = None
    for number in range(n):
        value = link(value, number)


chain(int(sys.argv[1]))
