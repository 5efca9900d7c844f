"""Steps in images, with Apptainer, cosign and a registry on loopback."""

import os
import re
import secrets
import subprocess
import sys

import pytest

from arno import Site, backends
from arno.backends.protocol import JobId
from arno.backends.registry import parse, resolve
from arno.system import host
from infra.testbed import registry
from infra.testbed.campus import SERVERS
from infra.testbed.registry import ADDRESS
from support.lab import REPOSITORY, unavailable, until

pytestmark = pytest.mark.long
FLOW = """
    @step(env="boxed", needs=Needs(resumable=True, memory="500MB"))
    def read(ctx, data, wait=False):
        if wait and not ctx.restore():
            ctx.progress(1)
            while not ctx.checkpoint_due:
                time.sleep(0.1)
            time.sleep(1)
            (ctx.scratch / "note").write_text(Path("/note").read_text())  # the image is still there after TERM
            ctx.checkpoint(ctx.scratch)
        return ctx.map(note, [ctx.path(data).read_text()])[0]
    def note(text):
        return f"{text} {Path('/note').read_text()}"
    @flow
    def main(wait: bool = False):
        return read(source("a, b/data.txt"), wait).value
"""


@pytest.fixture
def boxed(site_lab, on_campus, monkeypatch):
    """Gives a function that points a target's environment at an image."""
    if not (SERVERS / "containers").exists():
        unavailable("As root: infra/testbed/install-long")
    registry.start(on_campus)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{SERVERS}/containers/bin")
    site_lab.code(FLOW)
    site_lab.write("a, b/data.txt", "in")

    def use(target, name, more=""):
        mounts = ", ".join(f'"{folder}" = "{folder}"' for folder in [*registry.host_folders(), str(on_campus.folder)])
        site_lab.overlay(f"""
            {more}
            [targets.{target}]
            container = "apptainer"
            container_options = {["--userns"] if target == "xe7745" else ["--unsquash"]}  # only Ray's root has FUSE
            mounts = {{ {mounts} }}
            envs.boxed = {{ python = "{sys.executable}", image = "{ADDRESS}/{name}:1" }}
        """)
        return "--on", f"read={target}"

    return use


def test_the_digest_is_recorded_decides_reuse_and_is_what_a_rerun_uses(site_lab, boxed):
    lab = site_lab
    name = secrets.token_hex(4)
    first = registry.push(name, "first")
    on = boxed("gb10", name)
    done = lab.run(*on)
    assert done.result == "in first"
    details = next(node["details"] for node in lab.arno("lineage", "last").json["nodes"] if node["name"] == "read")
    assert details["image"] == f"{ADDRESS}/{name}@{first[host.arch()]}"
    assert lab.run(*on).states == ["reused"]

    # A new image under the same tag runs the step again, but a rerun takes the recorded image.
    registry.push(name, "second")
    again = lab.run(*on)
    assert again.result == "in second"
    assert "its image changed" in again.err
    assert lab.arno("rerun", done.json["id"]).step("read")["verdict"] == "identical"

    # An image for another architecture is refused, as is one that does not exist.
    registry.push(name, "third", arches=("riscv64",))
    assert f"built for riscv64, and not for {host.arch()}" in lab.run(*on, expect=2).err
    boxed("gb10", "absent")
    assert "The registry has no image" in lab.run(*on, expect=2).err


def test_signing_as_the_guide_says_signs_the_architecture_that_is_pulled(site_lab, boxed):
    name = secrets.token_hex(4)
    digests = registry.push(name, "signed")
    guide = (REPOSITORY / "docs/guides/images.md").read_text()
    [options] = re.findall(r"^cosign sign (.*) \\$", guide, re.M)
    pulled = resolve(parse(f"{ADDRESS}/{name}@{digests['list']}"), host.arch()).pinned
    assert digests["list"] not in pulled
    for words in (
        ["generate-key-pair"],
        ["sign", "--yes", *options.split(), f"{ADDRESS}/{name}@{digests['list']}"],
        ["verify", "--key=cosign.pub", "--private-infrastructure", "--new-bundle-format=false", pulled],
    ):
        subprocess.run(["cosign", *words], env=os.environ | {"COSIGN_PASSWORD": ""}, check=True)


def test_an_unsigned_or_altered_image_is_refused_before_anything_is_submitted(site_lab, boxed):
    lab = site_lab
    name = secrets.token_hex(4)

    def cosign(*words):
        subprocess.run(["cosign", *words], env=os.environ | {"COSIGN_PASSWORD": ""}, check=True, capture_output=True)

    def sign(key, digest):
        options = ("--yes", "--use-signing-config=false", "--tlog-upload=false", "--new-bundle-format=false")
        cosign("sign", f"--key={key}.key", *options, f"{ADDRESS}/{name}@{digest}")

    def is_refused():
        return "not signed with the site's key" in lab.run(*on, expect=2).err

    for key in ("site", "other"):
        cosign("generate-key-pair", f"--output-key-prefix={key}")
    digests = registry.push(name, "signed")
    on = boxed("gb10", name, f'cosign_key = "{lab.folder}/site.pub"')

    # An image is refused until the site's own key has signed it.
    assert is_refused()
    sign("other", digests["list"])
    assert is_refused()
    assert lab.arno("show", "last").endings("read") == []
    sign("site", digests["list"])
    assert lab.run(*on).result == "in signed"

    # Another image under the same tag is refused.
    registry.push(name, "altered")
    assert is_refused()

    # A private key in the site file is refused.
    boxed("gb10", name, f'cosign_key = "{lab.folder}/site.key"')
    assert "is not a public key" in lab.run(*on, expect=2).err


@pytest.mark.parametrize("target", ["gb10", "xe9640"])
def test_term_and_checkpoints_pass_through_apptainer(site_lab, boxed, on_campus, target):
    lab = site_lab
    registry.push("term", "kept")
    driver = lab.start("run", "flow.py:main", "--wait", *boxed(target, "term"))
    until(lambda: any(attempt.started for attempt in lab.live("read")) or driver.process.poll() is not None)
    assert driver.process.poll() is None, driver.err
    [attempt] = lab.live("read")
    backends.connect(target, Site.load().targets[target]).cancel([JobId(attempt.job, attempt.handle)])
    done = driver.wait()
    assert done.result == "in kept"
    assert done.endings("read") == ["interrupted", "done"]
    assert "Restored checkpoint 1 of attempt 1" in done.err


def test_an_images_python_takes_no_library_from_the_home_folder_or_the_host(site_lab, boxed, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/host/libraries")
    site_lab.code("""
        @step(env="boxed")
        def read():
            return [sys.flags.no_user_site, "/host/libraries" in sys.path]
        @flow
        def main():
            return read().value
    """)
    registry.push("plain", "plain")
    assert site_lab.run(*boxed("gb10", "plain")).result == [1, False]


def test_a_step_on_ray_maps_within_its_image(site_lab, boxed):
    registry.push("ray", "a box")
    assert site_lab.run(*boxed("xe7745", "ray")).result == "in a box"


def test_a_result_is_reused_until_the_file_of_its_image_is_built_anew(site_lab, boxed):
    lab = site_lab
    name = secrets.token_hex(4)
    lab.code(FLOW.replace("{Path('/note').read_text()}", "boxed"))
    on = boxed("gb10", name)
    lab.overlay((lab.home / "site.toml").read_text().replace(f"{ADDRESS}/{name}:1", f"{lab.folder}/box.sif"))

    def build(note):
        registry.push(name, note)
        words = ["apptainer", "build", "--force", "--no-https", "box.sif", f"docker://{ADDRESS}/{name}:1"]
        subprocess.run(words, check=True, capture_output=True)

    build("first")
    assert lab.run(*on).result == "in boxed"
    assert lab.run(*on).states == ["reused"]
    build("second")
    assert "its image was built anew" in lab.run(*on).err
