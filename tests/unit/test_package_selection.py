"""Reading declarations of packages, and choosing a lock's files for a machine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno import Refused, step
from arno.environments import declarations, selection
from arno.environments.indexes import without_addresses
from arno.namespace.packages import Lock, LockedPackage, PackageFile, Platform


def package(name, version, *tags, marker=None):
    wheels = tuple(PackageFile(name=f"{name.replace('-', '_')}-{version}-{tag}.whl", sha256=tag) for tag in tags)
    return LockedPackage(name=name, version=version, wheels=wheels, marker=marker)


def chosen(*packages, python="3.11", arch="amd64", glibc="2.36"):
    return selection.select(Lock(packages=packages), Platform(python=python, arch=arch, glibc=glibc))


def test_each_machine_gets_its_own_wheel_and_its_own_version():
    tags = ("cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-manylinux_2_28_aarch64")
    old = package("numpy", "2.4", *tags, marker="python_full_version < '3.12'")
    new = package("numpy", "2.6", "cp310-abi3-manylinux2014_aarch64", marker="python_full_version >= '3.12'")
    assert [wheel.sha256 for wheel in chosen(old, new, arch="arm64").wheels.values()] == [tags[1]]
    assert list(chosen(old, new, python="3.13", arch="arm64").wheels) == [new]
    with pytest.raises(Refused, match=r"numpy 2\.6 has no wheel for Python 3\.13 on amd64"):
        chosen(old, new, python="3.13")
    with pytest.raises(Refused, match=r"numpy 2\.4 needs glibc 2\.28, and it has 2\.17"):
        chosen(old, glibc="2.17")


@given(st.sets(st.integers(5, 45), min_size=1), st.integers(17, 45))
def test_a_chosen_wheel_runs_on_the_machines_c_library_and_is_the_same_on_all_that_it_runs_on(minors, own):
    native = package("native", "1", *(f"py3-none-manylinux_2_{minor}_x86_64" for minor in minors))
    if min(minors) > own:
        with pytest.raises(selection.Unservable):
            chosen(native, glibc=f"2.{own}")
    else:
        found = chosen(native, glibc=f"2.{own}")
        assert selection.numbers(found.glibc)[1] <= own
        assert found.wheels == chosen(native, glibc=selection.ANY_GLIBC).wheels


@pytest.mark.parametrize(
    "version, arch, is_cpu_only",
    [
        ("2.9.0", "amd64", False),
        ("2.9.0", "arm64", True),
        ("2.9.0+cu130", "arm64", False),
        ("2.9.0+cpu", "amd64", True),
    ],
)
def test_a_torch_without_cuda_is_known_by_its_build_or_by_what_comes_with_it(version, arch, is_cpu_only):
    cuda = package("nvidia-cublas-cu12", "12", "py3-none-any", marker="platform_machine == 'x86_64'")
    found = chosen(package("torch", version, "py3-none-any"), cuda, arch=arch)
    assert bool(selection.cpu_only_torch(found)) == is_cpu_only


@pytest.mark.parametrize(
    "entry, text, message",
    [
        ("numpy pandas", None, "Give each package as an entry of its own"),
        ("requirements.txt", None, "cannot be read: No such file"),
        ("poetry.lock", "", "Arno cannot read packages from poetry.lock"),
        ("pyproject.toml", "[tool.poetry]", "does not list its packages"),
        ("pyproject.toml", "[project", "is not TOML"),
        ("environment.yml", "- numpy", "no list of dependencies"),
        ("environment.yml", "dependencies: [", "is not YAML"),
        ("environment.yml", "dependencies: [r-base]\nvariables: {A: b}", "sets variables"),
        ("script.py", "print(1)", "has no header"),
    ],
)
def test_a_declaration_that_cannot_be_read_is_refused_with_its_cause(tmp_path, entry, text, message):
    if text is not None:
        (tmp_path / entry).write_text(text)
    with pytest.raises(Refused, match=message):
        declarations.read([entry], tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_list_as_people_save_it_is_the_same_declaration(tmp_path, encoding, line_end):
    (tmp_path / "clean.txt").write_text("numpy\npandas==2.2.3\n")
    (tmp_path / "saved.txt").write_bytes(f"numpy  {line_end}{line_end}pandas==2.2.3 # é".encode(encoding))
    assert declarations.read(["saved.txt"], tmp_path).digest == declarations.read(["clean.txt"], tmp_path).digest


def test_a_script_with_windows_line_ends_has_its_header(tmp_path):
    (tmp_path / "study.py").write_bytes(b'# /// script\r\n# dependencies = [\r\n#  "rich",\r\n# ]\r\n# ///\r\nprint(1)')
    assert declarations.script_header(tmp_path / "study.py") == {"dependencies": ["rich"]}


def test_a_login_in_a_steps_own_packages_is_refused_and_not_quoted():
    with pytest.raises(Refused, match="netrc") as refusal:
        step(packages=["own @ https://ada:PLANTED@example.org/own.whl"])(lambda: 1)
    assert "PLANTED" not in str(refusal.value)


def test_an_error_keeps_only_the_host_of_an_address():
    said = "Failed to fetch `https://ada:PLANTED@example.org/t/PLANTED/simple/x?sig=PLANTED` twice"
    assert without_addresses(said) == "Failed to fetch `https://example.org` twice"


@pytest.mark.parametrize("flag", ["-c ", "--constraint="])
def test_constraints_in_a_pip_section_ask_for_no_package(tmp_path, flag):
    (tmp_path / "pins.txt").write_text("shapes==1.0\nunwanted==1.0\n")

    def declared(option):
        (tmp_path / "environment.yml").write_text(f"dependencies:\n- pip:\n  - shapes\n  - {option}pins.txt\n")
        return declarations.read(["environment.yml"], tmp_path)

    limited = declared(flag)
    assert limited.requirements == ["shapes"]
    assert limited.files == []
    assert limited.constraint_files == [tmp_path / "pins.txt"]
    assert limited.digest != declared("-r ").digest
    (tmp_path / "pins.txt").write_text("shapes==2.0\nunwanted==1.0\n")
    assert limited.digest != declared(flag).digest
