"""Which file a command runs, and whether a step's own text shows that it starts a program that no key covers."""

import ast
import os
import re
from collections.abc import Sequence

UNDECLARED = "it starts a program but declares no files"
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|perl|ruby|Rscript|julia|node")
_STARTERS = ("ctx.run", "subprocess.run", "subprocess.check_call", "subprocess.check_output")


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def program_of(words: Sequence[str]) -> str:
    """The first word, or the script that it interprets."""
    if _INTERPRETER.fullmatch(os.path.basename(words[0])):
        return next((word for word in words[1:] if word not in ("-u", "-e", "-x", "-O", "-B")), words[0])
    return words[0]


def surely_starts_one(function: ast.FunctionDef) -> bool:
    """Whether a statement at the top of a function starts a program that it names in so many words."""
    for statement in function.body:
        call = getattr(statement, "value", None)
        if not (isinstance(call, ast.Call) and ast.unparse(call.func) in _STARTERS and call.args):
            continue
        if isinstance(call.args[0], ast.List) and call.args[0].elts:
            words = [str(word.value) if isinstance(word, ast.Constant) else "" for word in call.args[0].elts]
            elsewhere = any(keyword.arg == "cwd" for keyword in call.keywords)  # perhaps in a copy of an input
            if program_of(words) and not elsewhere:
                return True
    return False
