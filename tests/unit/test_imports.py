"""What is imported, and when."""

import subprocess
import sys

import arno


def test_help_imports_nothing_heavy():
    script = (
        "import sys, arno.cli\ntry: arno.cli.main(['--help'])\nfinally: print(sorted(sys.modules), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "usage: arno" in done.stdout
    assert not [name for name in ("prefect", "pydantic", "sqlalchemy", "rich", "torch") if f"'{name}'" in done.stderr]


def test_every_public_name_loads_and_the_engine_needs_no_model_stack():
    script = "import sys, arno, arno.flows\n[getattr(arno, n) for n in arno.__all__]\nprint('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
    assert sorted(arno._HOMES) == sorted(arno.__all__)
