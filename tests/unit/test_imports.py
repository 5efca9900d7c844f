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


def test_just_the_public_names_have_a_module_to_be_loaded_from():
    assert sorted(arno._HOMES) == sorted(arno.__all__)


def test_the_built_in_steps_that_load_a_model_share_one_warm_parent(home):
    from arno import tasks
    from arno.engine.keys.definitions import Definitions
    from arno.engine.workspace import Workspace
    from arno.tasks.collection import cutting, describing, extraction, passage_vectors, updating
    from arno.worker.preloading import modules_for

    workspace = Workspace()
    definitions = Definitions(workspace)
    steps = (tasks.ingest, tasks.embed, tasks.finetune, tasks.evaluate)
    assert {modules_for(definitions.of(step).imports, real_gpu=False)[-1] for step in steps} == {
        "sentence_transformers"
    }
    steps = (extraction.extract, describing.describe, cutting.cut, passage_vectors.embed, updating.update)
    [shared] = {modules_for(definitions.of(step).imports, False, step.options.preload) for step in steps}
    assert "sentence_transformers" not in shared
