"""An installed package adds a kind of target through the entry points `arno.backends`."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from arno import Refused, Site, backends
from arno.site import kinds
from arno.site.site_file import Target
from support.lab import REPOSITORY

TOY = 'targets.sandbox = {{kind = "toy", cpus = 2, memory = "4GB", {keys}}}'


@pytest.fixture
def arno_with_toy(lab, tmp_path):
    """Install the toy backend, and a broken one, in a folder. Return `arno` in a process that sees that folder."""
    packages = tmp_path / "site-packages"
    (metadata := packages / "toy_plugin-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[arno.backends]\ntoy = toy_plugin:KIND\nbroken = toy_absent:KIND\n")
    shutil.copy(REPOSITORY / "examples/plugin/arno_example/toy_backend.py", packages / "toy_plugin.py")

    def arno(*words, expect=0):
        environment = os.environ | {"PYTHONPATH": str(packages)}
        return lab.spawn(sys.executable, "-m", "arno", *words, env=environment).wait(expect=expect)

    return arno


def test_a_step_runs_on_a_backend_from_a_plug_in(lab, arno_with_toy, tmp_path):
    spool = tmp_path / "spool"
    lab.overlay(TOY.format(keys=f'spool = "{spool}"'))
    lab.code("""
        @step
        def double(ctx, number):
            ctx.run(["true"])
            return 2 * number
        @flow
        def main(): return double(21).value
    """)
    run = arno_with_toy("run", "flow.py:main", "--json")
    assert run.result == 42
    [attempt] = run.step("double")["attempts"]
    assert attempt["target"] == "sandbox"
    assert (spool / attempt["job"] / "worker.sh").exists()


def test_a_misspelt_key_of_a_plug_in_is_named(lab, arno_with_toy):
    lab.overlay(TOY.format(keys='spol = "/absent"'))
    said = arno_with_toy("place", expect=2).err
    assert "targets.sandbox.spol is not a known key. Did you mean spool?" in " ".join(said.split())


def test_a_plug_in_that_cannot_be_imported_is_named(lab, arno_with_toy):
    lab.overlay('targets.t = {kind = "broken", cpus = 1, memory = "1GB"}')
    said = arno_with_toy("place", expect=2).err
    assert "the backend broken (toy_absent:KIND) cannot be loaded: ModuleNotFoundError" in " ".join(said.split())


def test_an_unknown_kind_is_refused_with_the_choices(lab):
    lab.overlay('targets.t = {kind = "slrm", cpus = 1, memory = "1GB", partition = "gpu"}')
    with pytest.raises(Refused, match=r"targets\.t\.kind: give one of .*slurm.* provides 'slrm'$"):
        Site.load()


def test_the_built_in_kinds_are_the_same_where_arno_has_no_metadata(monkeypatch):
    registered = kinds.built_in()
    monkeypatch.setattr(kinds.metadata, "distributions", lambda name: [])
    assert kinds.built_in.__wrapped__() == registered


def test_a_key_of_another_built_in_kind_is_passed_over(lab):
    lab.overlay('targets.t = {kind = "process", cpus = 1, memory = "1GB", account = "a", kubernetes.queue = "q"}')
    assert Site.load().targets["t"].here


def test_a_misspelt_key_in_a_backends_own_table_is_named(lab):
    lab.overlay('targets.t = {kind = "kubernetes", cpus = 1, memory = "1GB", kubernetes.queu = "q"}')
    with pytest.raises(Refused, match=r"targets\.t\.kubernetes\.queu is not a known key. Did you mean queue"):
        Site.load()


def test_reading_a_site_and_a_workers_side_imports_no_backend_and_no_library_of_the_driver(home):
    script = f"""
        import pkgutil, sys
        import arno.worker.supervisor
        from arno.site import kinds, site_file
        site_file.Site.load("{REPOSITORY}/infra/sites/campus.toml")
        for name in kinds.built_in():
            pkgutil.resolve_name(kinds.find(name).worker_side)
        print(*sys.modules)
    """
    loaded = set(subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True).split())
    assert not loaded & {"prefect", "sqlalchemy", "httpx", "ray", "kubernetes"}
    assert not [name for name in loaded if name.startswith("arno.backends.") and name.endswith(".backend")]


def test_a_backend_that_lacks_methods_is_refused_with_all_their_names():
    class Incomplete(Target):
        @property
        def traits(self):
            return kinds.Kind(backend="builtins:object", tier="pool", job_seconds=(0, 1))

    with pytest.raises(Refused, match=r"builtins:object, lacks these methods: submit, poll, .*, processes"):
        backends.connect("polite", Incomplete(kind="process", cpus=1, memory="1GB"))
