"""The build backend, for `pip install .` or a git URL. The toolchain is conda's, as for any build."""

import os
import subprocess
import tomllib
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip's isolation would hide the toolchain's own packages from its Python.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = ["scripts/package", "--wheel", wheel_directory]
    done = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True)
    return Path(done.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    version = tomllib.loads(Path("pyproject.toml").read_text())["project"]["version"]
    name = f"ortrain-{version}"
    archive = Path(sdist_directory, f"{name}.tar.gz")
    description = (
        f"--add-virtual-file={name}/PKG-INFO:Metadata-Version: 2.2\nName: ortrain\nVersion: {version}\n"
    )
    subprocess.run(["git", "archive", f"--prefix={name}/", description, "-o", archive, "HEAD"], check=True)
    return archive.name
