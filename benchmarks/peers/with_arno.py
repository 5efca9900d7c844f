from arno import flow, step


@step
def link(before, n, salt):
    return n


@flow
def chain(n: int, salt: int):
    ref = None
    for number in range(n):
        ref = link(ref, number, salt)


@flow
def fanout(n: int, salt: int):
    link.map(None, range(n), salt).result()
