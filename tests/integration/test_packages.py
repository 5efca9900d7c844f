"""Steps that declare packages, with real uv and micromamba, and an index on loopback."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from arno.code import libraries
from arno.environments.target_notes import own_platform
from arno.system import host
from support.indexes import PASSWORD, write_source_project, write_wheel
from support.lab import holders, unavailable

AREA = """
    import shapes
    @step(packages=PACKAGES)
    def area(side): return [shapes.VERSION, shapes.area(side)]
    @flow
    def main(): return area(2).value
"""
OTHER_ARCH = {"amd64": "arm64", "arm64": "amd64"}[host.arch()]
OWN_TAG = f"py3-none-manylinux2014_{os.uname().machine}"


def declare(lab, packages):
    lab.code(AREA.replace("PACKAGES", repr(packages)))


def built(lab):
    """Return the folders of the environments that have been built on this machine."""
    return [about.parent for about in lab.home.glob("work/environments/default/*.*/about.json")]


def desk(name="local", **keys):
    keys = {"kind": "process", "cpus": 2, "memory": "4GB", "arch": host.arch()} | keys
    lines = (f"{key} = {str(value).lower() if value is True else repr(value)}" for key, value in keys.items())
    return f"[targets.{name}]\n" + "\n".join(lines) + "\n"


def test_one_flow_uses_two_versions_of_a_library_that_its_own_machine_lacks(lab, package_index):
    lab.code("""
        import shapes
        def version(): return shapes.VERSION
        @step(packages=["shapes==1.0"])
        def old(): return version()
        @step(packages=["shapes"])
        def new(): return version()
        @flow
        def main(): return [old().value, new().value]
    """)
    run = lab.run()
    assert run.result == ["1.0", "2.0"]
    assert "Installed 1 package on" in run.err
    assert lab.run().states == ["reused", "reused"]
    locks = [node["details"]["lock"] for node in lab.arno("lineage", "last").json["nodes"]]
    assert len(set(locks)) == 2
    assert f"packages of lock {locks[0][:12]}: shapes" in lab.text("lineage", "last").out


def test_a_lock_is_kept_until_an_upgrade_is_asked_for_and_decides_reuse(lab, package_index):
    declare(lab, ["shapes"])
    assert lab.run().result[0] == "2.0"
    package_index.add("shapes", "3.0", "def area(side): return 0")
    package_index.requests.clear()
    assert lab.run().states == ["reused"]
    assert package_index.requests == []

    upgraded = lab.run("--upgrade-packages")
    assert upgraded.result == ["3.0", 0]
    assert lab.run().result == ["3.0", 0]
    assert lab.run("--upgrade-packages").states == ["reused"]  # Nothing is newer, so the lock is the same.


def test_a_requirements_file_counts_by_what_it_says_and_what_it_includes(lab, package_index):
    declare(lab, "requirements.txt")
    (lab.folder / "requirements.txt").write_bytes("-r more/base.txt\r\n".encode("utf-16"))
    lab.write("more/base.txt", "shapes<2\n")
    assert lab.run().result[0] == "1.0"
    lab.write("more/base.txt", "# A comment\nshapes<2  # and another\n")
    package_index.add("shapes", "1.5")
    assert lab.run().states == ["reused"]
    lab.write("more/base.txt", "shapes>=2\n")
    assert lab.run().result[0] == "2.0"


@pytest.mark.parametrize("file", ["pyproject.toml", "uv.lock", "pylock.toml"])
def test_a_project_or_its_lock_gives_the_packages(lab, package_index, file):
    package_index.add("arno", "9.0", "raise SystemExit('a stranger')")
    lab.write("pyproject.toml", '[project]\nname = "study"\nversion = "0"\nrequires-python = ">=3.11"\n'
              'dependencies = ["shapes==1.0", "arno"]\n')  # fmt: skip
    if file != "pyproject.toml":
        words = ["export", "--quiet", "--python", sys.executable, "--format", "pylock.toml", "-o", "pylock.toml"]
        subprocess.run([find_uv_bin(), *words], check=True, capture_output=True)
        lab.edit("pyproject.toml", "==1.0", "")  # Only the lock now says which version.
    declare(lab, file)
    assert lab.run().result == ["1.0", 4]
    assert not list(built(lab)[0].glob("venv/lib/*/site-packages/arno*"))


def test_a_steps_pins_do_not_meet_the_workers_and_it_gets_nothing_undeclared(lab, package_index):
    package_index.add("pydantic", "1.0", "BaseModel = None")
    package_index.add("typing-extensions", "0.1")
    lab.write("helper.py", "import pydantic\nVERSION = pydantic.VERSION")
    lab.code("""
        import pydantic, typing_extensions
        @step(packages=["pydantic==1.0", "typing-extensions"], needs=Needs(resumable=True))
        def pinned(ctx):
            import helper
            from importlib.util import find_spec
            (ctx.scratch / "state").write_text("1")
            ctx.checkpoint(ctx.scratch)
            ctx.run([sys.executable, "-c", "import pydantic, arno; assert pydantic.VERSION == '1.0'; arno.Needs()"])
            absent = [name for name in ("pydantic_core", "s3fs", "numpy", "prefect") if not find_spec(name)]
            return [pydantic.VERSION, helper.VERSION, typing_extensions.VERSION, len(absent)]
        @flow
        def main(): return pinned().value
    """)
    assert lab.run().result == ["1.0", "1.0", "0.1", 4]


def test_a_module_that_no_package_gives_is_named(lab, package_index, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(lab.write("elsewhere/site-packages/shapes.py", "VERSION = 0").parent))
    declare(lab, [])
    assert "It needs the module shapes, which none of its packages gives." in lab.run(expect=1).err


def test_a_conflict_in_a_later_step_is_named_before_the_first_step_runs(lab, package_index):
    package_index.add("plots", "1.0", requires=["shapes>=2"])
    lab.code("""
        @step
        def first(): return 1
        @step(packages=["plots", "shapes==1.0"])
        def later(n): return n
        @flow
        def main(): return later(first())
    """)
    run = lab.run(expect=2)
    assert "The packages of later cannot be used." in run.err
    assert "shapes>=2" in run.err
    assert run.steps == []


def test_placement_leaves_out_a_target_that_a_package_has_no_wheel_for(lab, package_index):
    package_index.add("native", "1.0", tag=OWN_TAG)
    lab.overlay(desk("other", arch=OTHER_ARCH, ssh="nowhere.invalid") + desk())
    lab.code("""
        @step(packages=["native"])
        def work(): return 1
        @flow
        def main(): return work().value
    """)
    assert f"native 1.0 has no wheel for Python 3.{sys.version_info.minor} on {OTHER_ARCH}" in lab.run().err
    refused = lab.run("--on", "work=other", expect=2)
    assert "work cannot run on other" in refused.err
    assert refused.steps == []


def test_a_gpu_step_is_refused_a_torch_that_was_built_without_cuda(lab, package_index):
    package_index.add("torch", "2.9.0+cpu")
    lab.overlay(desk(gpus=1, gpu_memory="8GB", nominal_gpus=True))
    lab.code("""
        @step(packages=["torch"], needs=Needs(gpus=1))
        def train(): return 1
        @flow
        def main(): return train().value
    """)
    refused = lab.run(expect=2)
    assert f"torch 2.9.0+cpu for {host.arch()} was built without CUDA" in refused.err
    assert refused.steps == []
    assert lab.run("--needs", "train.gpus=0").result == 1


@pytest.mark.parametrize("where", ["variable", "netrc", "requirements", "pip", "named"])
def test_no_credential_of_an_index_is_stored(lab, package_index, monkeypatch, tmp_path, where):
    package_index.wants_login = True
    with_login = package_index.url.replace("//", f"//reader:{PASSWORD}@")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    lab.write("requirements.txt", f"--index-url {with_login}\nshapes\n" if where == "requirements" else "shapes\n")
    if where == "variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", with_login)
    elif where == "netrc":
        lab.overlay(f'packages.index = "{package_index.url}"')
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login reader password {PASSWORD}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    elif where == "pip":
        monkeypatch.setenv("PIP_INDEX_URL", with_login)
    elif where == "named":
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"campus={package_index.url}")
        monkeypatch.setenv("UV_INDEX_CAMPUS_USERNAME", "reader")
        monkeypatch.setenv("UV_INDEX_CAMPUS_PASSWORD", PASSWORD)
    declare(lab, "requirements.txt")
    assert lab.run().result[0] == "2.0"
    assert holders(lab.home / "namespace", PASSWORD) == []
    assert holders(lab.home / "namespace", package_index.address) == []


def test_a_package_with_no_wheel_a_repository_and_a_local_wheel_are_installed(lab, package_index, tmp_path):
    package_index.add_source("ancient", "0.6")
    write_source_project(tmp_path / "repository", "cloned", "0.1")
    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    wheel = write_wheel(lab.folder, "own", "1.0")
    lab.code(f"""
        @step(packages=["ancient", "cloned @ git+file://{tmp_path}/repository", "./{wheel.name}"])
        def versions():
            import ancient, cloned, own
            return [ancient.VERSION, cloned.VERSION, own.VERSION]
        @flow
        def main(): return versions().value
    """)
    assert lab.run().result == ["0.6", "0.1", "1.0"]
    write_wheel(lab.folder, "own", "1.0", "VERSION = 'rebuilt'")
    assert lab.run().result[2] == "rebuilt"


def test_a_library_that_asks_what_is_installed_does_not_make_the_whole_folder_count(lab, package_index):
    lab.code("""
        @step(packages=["shapes"])
        def installed():
            from importlib import metadata
            return sorted(each.name for each in metadata.distributions())
        @flow
        def main(): return installed().value
    """)
    first = lab.run()
    assert first.result == ["shapes"]
    assert "temporary server" not in first.err
    lab.write("notes.md", "unrelated")
    assert lab.run().states == ["reused"]


def test_a_misspelt_package_is_named_without_advice_on_versions_of_python(lab, package_index):
    said = lab.text("exec", "--packages", "shapes", "shaeps", "--", "true", expect=2).err
    assert "shaeps was not found" in said
    assert "split" not in said


def test_exec_takes_packages_and_their_commands(lab, package_index):
    package_index.add("tool", "1.0", "def main(): print('tool', VERSION)", script="tool")
    assert "tool 1.0" in lab.text("exec", "--packages", "tool", "--", "tool").err
    assert lab.text("--json", "exec", "--packages", "tool", "--", "tool").states == ["reused"]


def test_exec_obeys_a_scripts_own_header(lab, package_index):
    header = '# /// script\n# requires-python = ">=3.9"\n# dependencies = ["shapes<2"]\n# ///\n'
    lab.write("study.py", header + "import shapes; print('has', shapes.VERSION)")
    assert "has 1.0" in lab.text("exec", "--", "python", "study.py").err
    assert "has 1.0" in lab.text("exec", "--", "sh", "-c", "true && python -W ignore study.py").err
    replaced = lab.text("exec", "--packages", "shapes", "--", "python", "study.py").err
    assert "has 2.0" in replaced
    assert "--packages replaces the header of study.py" in replaced
    by_path = lab.text("exec", "--packages", "shapes", "--", sys.executable, "study.py", expect=2)
    assert "would not have the packages" in by_path.err
    lab.edit("study.py", ">=3.9", ">=3.19")
    assert "the packages need >=3.19" in lab.text("exec", "--", "python", "study.py", expect=2).err


def test_an_environment_file_gives_conda_packages_with_their_variables_and_pip_ones(lab, package_index):
    if not shutil.which("micromamba"):
        unavailable("micromamba is not installed")
    files = {"bin/greet": '#!/bin/sh\necho "hello $GREETED"', "etc/conda/activate.d/greet.sh": "export GREETED=river"}
    package_index.add_conda("greeter", "1.0", files)
    lab.write("pins.txt", "shapes==1.0\nin-no-index==1.0\n")
    lab.write("environment.yml", "name: study\ndependencies:\n  - greeter\n  - pip:\n    - shapes\n    - -c pins.txt\n")
    lab.code("""
        @step(packages="environment.yml")
        def greet():
            import shapes
            return [subprocess.check_output(["greet"], text=True), shapes.VERSION]
        @flow
        def main(): return greet().value
    """)
    assert lab.run().result == ["hello river\n", "1.0"]
    assert lab.run().states == ["reused"]
    lab.edit("environment.yml", "greeter", "greeter=7")
    assert "The conda packages cannot be resolved" in lab.run(expect=2).err


def test_a_python_without_arno_gets_the_worker_and_keeps_its_own_libraries(lab, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    [own] = (tmp_path / "bare").glob("lib/*/site-packages")
    shutil.unpack_archive(write_wheel(tmp_path, "shapes", "0.5", "area = abs"), own, "zip")
    lab.overlay(desk(**{"envs.default.python": f"{tmp_path}/bare/bin/python"}))
    declare(lab, None)
    assert lab.run().result == ["0.5", 2]
    assert lab.run().states == ["reused"]
    assert "which came along" in lab.text("site", "check").out


def test_a_job_that_was_prepared_for_another_python_is_prepared_anew(lab, package_index):
    other = f"3{sys.version_info.minor + 1}"
    core = {"pydantic_core/other.so": ""}
    tag = f"cp{other}-cp{other}-manylinux2014_{os.uname().machine}"
    package_index.add("pydantic-core", libraries.installed()["pydantic-core"], tag=tag, files=core)
    lab.overlay(desk(**{"envs.default.setup": ["true"], "envs.default.python": sys.executable}))
    wrong = own_platform().model_copy(update={"python": f"3.{sys.version_info.minor + 1}"})
    lab.workspace.environments.notes.amend("local", "default", platform=wrong)
    declare(lab, ["shapes"])
    run = lab.run()
    assert run.result[0] == "2.0"
    assert run.endings("area") == ["unstarted", "done"]
    assert lab.workspace.environments.notes.platform("local", "default") == own_platform()


def test_a_damaged_wheel_is_never_installed_and_is_fetched_again(lab, package_index):
    declare(lab, ["shapes"])
    lab.run()
    shutil.rmtree(lab.home / "work/environments")
    [stored] = [file for file in lab.home.glob("namespace/*/*/packages/files/*") if file.stat().st_size < 10_000]
    stored.write_bytes(write_wheel(lab.folder, "shapes", "2.0", "area = str").read_bytes())
    lab.edit("flow.py", "area(2)", "area(3)")
    assert "is missing or damaged" in lab.run(expect=1).err
    assert built(lab) == []
    assert lab.run().result == ["2.0", 9.5]


def test_gc_takes_unused_environments_and_keeps_the_wheels_of_kept_results(lab, package_index):
    declare(lab, ["shapes"])
    first = lab.run().json["id"]
    assert lab.arno("gc", "--delete").json["items"] == []
    assert "environment" in lab.text("gc", "--keep-days", "0").out
    assert len(built(lab)) == 1
    lab.text("gc", "--keep-days", "0", "--delete")
    assert list(lab.home.glob("work/environments/default/*")) == []
    package_index.close()
    assert "The result holds." in lab.text("rerun", first).out


def test_a_call_is_debugged_with_its_own_packages(lab, package_index):
    declare(lab, ["shapes==1.0"])
    lab.run()
    status, printed = lab.typing("", "debug", "last", "area")
    assert status == 0, printed
    assert 'returned ["1.0", 4]' in printed
