"""A package index on loopback, with small wheels and conda packages that the tests make."""

import base64
import hashlib
import io
import json
import os
import re
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PASSWORD = "PLANTED-index-password"


def write_wheel(folder, name, version, code="", requires=(), tag="py3-none-any", script=None, files=None):
    """Write a wheel whose one module has `VERSION` and then `code`. `script` names a command that calls its `main`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {each}" for each in requires]
    contents = files or {f"{module}/__init__.py": f"VERSION = {version!r}\n{code}"}
    contents[f"{info}/METADATA"] = "\n".join(metadata) + "\n"
    contents[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if script:
        contents[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {module}:main\n"
    rows = [f"{path},sha256={_recorded_hash(text)},{len(text.encode())}" for path, text in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join([*rows, f"{info}/RECORD,,"]) + "\n"
    wheel = Path(folder, f"{module}-{version}-{tag}.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in contents.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def _recorded_hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def write_tar(file, members):
    """Write a compressed tar of some texts, each of which may be run."""
    with tarfile.open(file, f"w:{file.suffix[1:]}") as archive:
        for path, text in members.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text.encode())
            entry.mode = 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))


def write_source_project(folder, name, version):
    """Write a project that builds its own wheel with no other package, and return its files."""
    folder.mkdir(parents=True)
    wheel = write_wheel(folder, name, version)
    backend = f"""
import base64, pathlib
def build_wheel(folder, *_, **__):
    pathlib.Path(folder, {wheel.name!r}).write_bytes(base64.b64decode({base64.b64encode(wheel.read_bytes())!r}))
    return {wheel.name!r}
"""
    wheel.unlink()
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": f'{settings}[project]\nname = "{name}"\nversion = "{version}"\n', "backend.py": backend}
    for path, text in files.items():
        (folder / path).write_text(text)
    return files


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        login = "Basic " + base64.b64encode(f"reader:{PASSWORD}".encode()).decode()
        if index.wants_login and not self.path.startswith("/conda") and self.headers["Authorization"] != login:
            return self.send_error(401)
        if not self.path.startswith("/simple/"):
            return super().do_GET()
        page = index.page_of(self.path.split("/")[2]).encode()
        if not page:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *arguments):
        pass


class Index:
    """Serves the files in `folder/files` as an index of Python packages, and `folder/conda` as conda's channels."""

    def __init__(self, folder):
        self.folder = folder
        self.files = folder / "files"
        self.files.mkdir(parents=True)
        self.requests = []
        self.wants_login = False
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=str(folder)))
        self.server.index = self
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/simple"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def become_the_users(self, monkeypatch):
        """Make this the only index that uv, pip and micromamba know, with caches of this test's own."""
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "MAMBA_", "CONDA_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("UV_DEFAULT_INDEX", self.url)
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("MAMBA_CHANNEL_ALIAS", f"http://{self.address}/conda")
        monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(self.folder / "mamba"))

    def add(self, name, version, code="", **more):
        return write_wheel(self.files, name, version, code, **more)

    def add_source(self, name, version):
        """Add a package that has no wheel."""
        files = write_source_project(self.folder / "sources" / name, name, version)
        write_tar(self.files / f"{name}-{version}.tar.gz", {f"{name}-{version}/{path}": files[path] for path in files})

    def add_conda(self, name, version, files, subdirectory="noarch"):
        """Add a package to the channel `conda-forge`. `files` holds each text by its path."""
        about = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
        about["subdir"] = subdirectory
        paths = [{"_path": path, "path_type": "hardlink", "size_in_bytes": len(files[path])} for path in files]
        info = {"info/index.json": json.dumps(about), "info/files": "\n".join(files)}
        info["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths})
        channel = self.folder / "conda/conda-forge"
        for each in ("noarch", "linux-64", "linux-aarch64"):
            (channel / each).mkdir(parents=True, exist_ok=True)
            if not (channel / each / "repodata.json").exists():
                (channel / each / "repodata.json").write_text(json.dumps({"info": {"subdir": each}, "packages": {}}))
        package = channel / subdirectory / f"{name}-{version}-0.tar.bz2"
        write_tar(package, info | files)
        listing = json.loads((package.parent / "repodata.json").read_text())
        data = package.read_bytes()
        listing["packages"][package.name] = about | {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        (package.parent / "repodata.json").write_text(json.dumps(listing))

    def page_of(self, name):
        links = []
        for file in sorted(self.files.iterdir()):
            if re.sub(r"[_.]", "-", re.split(r"-\d", file.name)[0]).lower() == name:
                digest = hashlib.sha256(file.read_bytes()).hexdigest()
                links.append(f'<a href="/files/{file.name}#sha256={digest}">{file.name}</a>')
        return "\n".join(links)

    def close(self):
        self.server.shutdown()
        self.server.server_close()
