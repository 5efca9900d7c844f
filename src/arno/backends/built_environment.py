"""An environment that a job builds for itself, on top of one that the site file describes."""

import ast
import inspect
from functools import cache

from arno.code.syntax import parse_source
from arno.site.site_file import Environment
from arno.worker.environments import bootstrap


class BuiltEnvironment(Environment):
    """The site's environment gives the Python to start from, and `plan` says what `bootstrap` is to make of it."""

    plan: str


def built_on(base: Environment, plan: str) -> BuiltEnvironment:
    """Return the environment that a job gets by following a plan, after the setup and in the image of `base`."""
    return BuiltEnvironment(python=base.python, setup=base.setup, image=base.image, plan=plan)


@cache
def bootstrap_program() -> str:
    """Return the text of `bootstrap.py` without its comments and docstrings, to be sent in a job's script."""
    tree = parse_source(inspect.getsource(bootstrap))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)
