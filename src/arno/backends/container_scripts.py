"""Starting a worker in its environment's image, with Apptainer or Podman."""

import csv
import io
import os
import shlex
from fnmatch import fnmatchcase

from arno.backends import registry, shell
from arno.backends.protocol import Submission
from arno.namespace.jobs import IN_IMAGE
from arno.namespace.observations import IMAGE_STAMP
from arno.site.site_file import Target

# The job's variables pass into the container, and these name files of the host: its authorities, and the keys to S3.
_MOUNT_NAMED_FILES = """\
while read -r file; do
  [ -f "$file" ] && options+=("--mount=type=bind,source=$file,destination=$file")
done < <(printenv SSL_CERT_FILE REQUESTS_CA_BUNDLE AWS_CA_BUNDLE AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE | sort -u)\
"""

# The home folder is in the container, and Python and R would take its packages before those of the image.
_ONLY_THE_IMAGES_LIBRARIES = ("export PYTHONNOUSERSITE=1", 'export R_LIBS_USER="${R_LIBS_USER:-NULL}"')
_LIBRARY_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "R_LIBS", "R_LIBS_USER", "R_LIBS_SITE")
# Slurm numbers a job's GPUs from 0, and in a container those numbers may stand for another job's. A UUID cannot.
_GPUS_BY_UUID = """\
uuids=()
for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do
  [[ $gpu == GPU-* || $gpu == MIG-* ]] || gpu=$(nvidia-smi --id="$gpu" --query-gpu=uuid --format=csv,noheader)
  [[ $gpu == GPU-* || $gpu == MIG-* ]] || { uuids=(); break; }
  uuids+=("$gpu")
  options+=("--device=nvidia.com/gpu=$gpu")
done
if [ ${#uuids[@]} = 0 ]; then
  echo "Podman is not started: nvidia-smi gives no UUIDs for CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES." >&2
  exit 1
fi
export CUDA_VISIBLE_DEVICES=$(IFS=,; echo "${uuids[*]}")\
"""


def _folders(job: Submission, target: Target) -> list[str]:
    """Return the folders of the host that a container must see, under the same paths."""
    paths = (*target.mounts.values(), target.workdir, target.cache.folder, *job.folders)
    return list(dict.fromkeys(path for path in paths if path and path.startswith("/")))


def for_pyxis(image: str) -> str:
    """Return an image's name for Enroot, whose older versions take a digest only in the place of a tag."""
    name = registry.parse(image)
    if not name or "@" not in image:
        return image
    host = "" if name.host == "docker.io" else f"{name.host}#"
    return f"{host}{name.path}:{name.version}"


def worker_lines(job: Submission, target: Target, arguments: str) -> list[str]:
    """Return the lines of bash that start a job's worker. Pyxis is not started here, but by options of the job."""
    env = job.environment or shell.default_environment(target)
    if not env.image:
        return shell.worker_lines(env, arguments)
    inner = [*_ONLY_THE_IMAGES_LIBRARIES, *shell.worker_lines(env, arguments)]
    if target.container == "pyxis":
        return [*_stamp_image(env.image), *_unset_inherited_libraries(target), *inner]
    lines = [*_stamp_image(env.image), "options=()", *_mount_lines(job, target)]
    lines += [f"unset {name}" for name in _hosts_library_variables(target)]
    name = registry.parse(env.image)
    image = str(name or env.image)
    is_local = bool(name and name.is_local)
    has_gpus = bool(job.share.gpus and not target.nominal_gpus)
    if target.container == "apptainer":
        start = _apptainer(has_gpus=has_gpus, is_local=is_local)
        end = [f"docker://{image}" if name else image, "bash"]
    else:
        start = _podman(target, has_gpus=has_gpus, is_local=is_local)
        end = [image]
        lines.append('options+=("--volume=$HOME:$HOME")')  # Apptainer shows the home folder by itself.
        if has_gpus and target.traits.confines_jobs:
            lines.append(_GPUS_BY_UUID)
    start += target.container_options
    script = "\n".join([f"export {IN_IMAGE}=1", *inner])
    return [*lines, f'exec {shlex.join(start)} "${{options[@]}}" {shlex.join([*end, "-c", script])}']


def _apptainer(has_gpus: bool, is_local: bool) -> list[str]:
    """Return the first words of the `apptainer exec` command. With `is_local`, the registry is asked without HTTPS."""
    words = ["apptainer", "--quiet", "exec"]
    if has_gpus:
        words.append("--nv")
    if is_local:
        words.append("--no-https")
    return words


def _podman(target: Target, has_gpus: bool, is_local: bool) -> list[str]:
    """Return the first words of the `podman run` command. With `is_local`, the registry's TLS is not verified."""
    words = ["podman", "run", "--rm", "--quiet", "--init", "--network=host", "--ipc=host", "--userns=keep-id"]
    words += ["--group-add=keep-groups", "--security-opt=label=disable", "--entrypoint=bash"]
    variables = ["HOME", "USER", "CUDA_VISIBLE_DEVICES", "AWS_*", "ARNO_*", "SSL_CERT_FILE", *target.variables]
    variables += target.traits.job_variables
    if target.traits.confines_jobs:
        words.append("--cgroups=disabled")  # Or the container leaves the job's cgroup, and with it the job's limits.
    elif has_gpus:
        words.append("--device=nvidia.com/gpu=all")
    if is_local:
        words.append("--tls-verify=false")
    return [*words, *(f"--env={name}" for name in variables)]


def _mount_lines(job: Submission, target: Target) -> list[str]:
    """Return the lines of bash that make Arno's folders, and add a mount to `options` for each path the job needs."""
    own = [path for path in (target.workdir, target.cache.folder) if path and path.startswith("/")]
    lines = [f"mkdir -p {shlex.quote(path)}" for path in own]
    for path in _folders(job, target):
        lines.append(f"[ -e {shlex.quote(path)} ] && options+=({shlex.quote(_mount(path))})")
    return [*lines, _MOUNT_NAMED_FILES]


def _hosts_library_variables(target: Target) -> list[str]:
    """Return the variables that would lead to the host's libraries, except any that the site chooses to pass on."""
    return [name for name in _LIBRARY_VARIABLES if not any(fnmatchcase(name, each) for each in target.variables)]


def _unset_inherited_libraries(target: Target) -> list[str]:
    """Return lines that unset, within an image, the library variables that were inherited from the flow.

    Only its value tells an inherited variable from one that the image sets itself.
    """
    inherited = {name: os.environ[name] for name in _hosts_library_variables(target) if name in os.environ}
    return [f'[ "${name}" != {shlex.quote(value)} ] || unset {name}' for name, value in inherited.items()]


def _stamp_image(image: str) -> list[str]:
    """Return the line that tells the worker which build its image is, if the image is a file and so has no digest."""
    if registry.parse(image):
        return []
    return [f"export {IMAGE_STAMP}=$(stat -L -c '%s bytes of %y' -- {shell.path(image)} 2>/dev/null)"]


def _mount(path: str) -> str:
    """Return the option that mounts a path. Both runtimes read it as CSV, so the path may hold a comma or a colon."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={path}", f"destination={path}"])
    return f"--mount={line.getvalue()}"
