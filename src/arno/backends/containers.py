"""Starting a worker in its environment's image, with Apptainer or Podman."""

import csv
import io
import shlex

from arno.backends import registry, shell
from arno.backends.protocol import Submission
from arno.namespace.jobs import IN_IMAGE
from arno.namespace.observations import IMAGE_STAMP
from arno.site import Target

# The job's variables pass into the container, and these name files of the host: its authorities, and the keys to S3.
_MOUNT_NAMED_FILES = """\
while read -r file; do
  [ -f "$file" ] && mounts+=("--mount=type=bind,source=$file,destination=$file")
done < <(printenv SSL_CERT_FILE REQUESTS_CA_BUNDLE AWS_CA_BUNDLE AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE | sort -u)\
"""


def _folders(job: Submission, target: Target) -> list[str]:
    """Those of the host that a container must see, under the same paths."""
    paths = (*target.mounts.values(), target.workdir, target.cache.folder, *job.folders)
    return list(dict.fromkeys(path for path in paths if path and path.startswith("/")))


def for_pyxis(image: str) -> str:
    """Enroot takes a digest in the place of a tag, and its older versions in no other."""
    if not ((name := registry.parse(image)) and "@" in image):
        return image
    return f"{name.host}#" * (name.host != "docker.io") + f"{name.path}:{name.version}"


def worker_lines(job: Submission, target: Target, arguments: str) -> list[str]:
    """Bash that becomes the worker. Pyxis is not started here, but by options of the job."""
    env = job.environment or shell.default_environment(target)
    inner = shell.worker_lines(env, arguments)
    if not env.image:
        return inner
    if target.container == "pyxis":
        return [*_stamp_image(env.image), *inner]
    name = registry.parse(env.image)
    image = str(name or env.image)
    is_local, has_gpus = bool(name and name.is_local), bool(job.share.gpus and not target.nominal_gpus)
    if target.container == "apptainer":
        start = ["apptainer", "--quiet", "exec", *["--nv"] * has_gpus, *["--no-https"] * is_local]
        end = ["docker://" * bool(name) + image, "bash"]
    else:
        start = ["podman", "run", "--rm", "--quiet", "--init", "--network=host", "--ipc=host", "--userns=keep-id"]
        start += ["--group-add=keep-groups", "--security-opt=label=disable", "--entrypoint=bash"]
        start += [*["--device=nvidia.com/gpu=all"] * has_gpus, *["--tls-verify=false"] * is_local]
        start += [
            f"--env={each}"
            for each in ("HOME", "USER", "CUDA_VISIBLE_DEVICES", "AWS_*", "ARNO_*", "SSL_CERT_FILE", *target.variables)
        ]
        end = [image]
    made = [
        f"mkdir -p {shlex.quote(path)}" for path in (target.workdir, target.cache.folder) if path and path[0] == "/"
    ]
    mounts = [f"[ -e {shlex.quote(path)} ] && mounts+=({shlex.quote(_mount(path))})" for path in _folders(job, target)]
    mounts.append(_MOUNT_NAMED_FILES)
    if target.container == "podman":  # Apptainer shows the home folder by itself
        mounts.append('mounts+=("--volume=$HOME:$HOME")')
    start += target.container_options
    script = "\n".join([f"export {IN_IMAGE}=1", *inner])
    command = f'exec {shlex.join(start)} "${{mounts[@]}}" {shlex.join([*end, "-c", script])}'
    return [*_stamp_image(env.image), "mounts=()", *made, *mounts, command]


def _stamp_image(image: str) -> list[str]:
    """Return the line that tells the worker which build its image is, if that is a file and so has no digest."""
    if registry.parse(image):
        return []
    return [f"export {IMAGE_STAMP}=$(stat -L -c '%s bytes of %y' -- {shell.path(image)} 2>/dev/null)"]


def _mount(path: str) -> str:
    """Both read this as a line of CSV, so a path may hold a comma or a colon."""
    csv.writer(line := io.StringIO(), lineterminator="").writerow(
        ["type=bind", f"source={path}", f"destination={path}"]
    )
    return f"--mount={line.getvalue()}"
