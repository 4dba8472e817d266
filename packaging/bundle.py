"""Makes an installed ortrain independent of the conda environment that it was built in.

The libraries that it loads are copied to lib/ortrain, and their licences to share/licenses.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

PRIVATE = Path("lib/ortrain")

# These have to match the machine, so they come from it.
GLIBC = r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util)"
NVIDIA = r"lib(cuda|cudart|cublas|cublasLt|cudnn.*|nccl|nvrtc.*|nvJitLink|nvidia-.*)"
MPI = r"libmpi.*"
OF_THE_MACHINE = re.compile(rf"({GLIBC}|{NVIDIA}|{MPI})\.so.*")

# Packages whose code is compiled in, and which therefore no file asks for.
COMPILED_IN = {
    "cli11",
    "eigen",
    "flatbuffers",
    "libhwy",
    "nanobind",
    "nlohmann_json",
    "tomlplusplus",
    "xbyak",
}


class Package(NamedTuple):
    name: str
    version: str
    license: str
    files: list[Path]
    unpacked: Path  # in the installer's cache


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def installed_packages(prefix: Path) -> dict[str, Package]:
    records = [json.loads(path.read_text()) for path in (prefix / "conda-meta").glob("*.json")]
    return {
        record["name"]: Package(
            record["name"],
            record["version"],
            record.get("license", ""),
            [prefix / file for file in record["files"]],
            Path(record["extracted_package_dir"]),
        )
        for record in records
    }


def is_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def libraries_of(programs: list[Path], prefix: Path) -> dict[str, Path]:
    """The files to bundle, by the name that they are asked for."""
    found: dict[str, Path] = {}
    waiting = list(programs)
    while waiting:
        program = waiting.pop()
        for name in output_of("patchelf", "--print-needed", program).split():
            if name in found or OF_THE_MACHINE.fullmatch(name):
                continue
            if not (prefix / "lib" / name).exists():
                sys.exit(f"{program.name} needs {name}, which is not in {prefix}; build with scripts/build")
            found[name] = (prefix / "lib" / name).resolve()
            waiting.append(found[name])
    return found


def strip(program: Path, how: str) -> None:
    output_of(os.environ["CXX"].removesuffix("g++") + "strip", how, program)


def copy_library(source: Path, copy: Path) -> None:
    shutil.copyfile(source, copy)
    strip(copy, "--strip-unneeded")


def search_only(folder: Path, program: Path) -> None:
    """As an RPATH, which unlike a RUNPATH comes before whatever LD_LIBRARY_PATH holds."""
    relative = Path("$ORIGIN", os.path.relpath(folder, program.parent))
    output_of("patchelf", "--force-rpath", "--set-rpath", relative, program)


def copy_licenses(package: Package, folder: Path) -> None:
    shipped = package.unpacked / "info/licenses"
    if shipped.is_dir():
        shutil.copytree(shipped, folder)
    for file in package.files:
        if "/share/licenses/" in str(file):
            folder.mkdir(exist_ok=True)
            shutil.copy(file, folder)
    if not folder.exists():
        sys.exit(f"{shipped} is gone; remove {os.environ['CONDA_PREFIX']}, so that it is installed again")


def write_licenses(names: set[str], packages: dict[str, Package], folder: Path) -> None:
    lines = ["Beside ortrain, this package holds these, as conda-forge builds them from public sources.", ""]
    for name in sorted(names):
        copy_licenses(packages[name], folder / name)
        lines.append(f"{name} {packages[name].version}: {packages[name].license}")
    (folder / "README").write_text("\n".join(lines) + "\n")
    # GCC's libraries come with their exception to the GPL, but not with the GPL itself.
    shutil.copy(packages["readline"].unpacked / "info/licenses/COPYING", folder / "libgcc/GPL-3.0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="the prefix of `cmake --install`")
    tree = parser.parse_args().tree
    prefix = Path(os.environ["CONDA_PREFIX"]).resolve()

    programs = list(filter(is_program, tree.rglob("*")))
    # The toolchain's start-up code claims x86-64-v2, as its distribution does, but uses none of that.
    strip(tree / "bin/ortrain", "--remove-section=.note.gnu.property")
    libraries = libraries_of(programs, prefix)
    (tree / PRIVATE).mkdir(exist_ok=True)
    for name, source in libraries.items():
        copy_library(source, tree / PRIVATE / name)
    for program in [*programs, *(tree / PRIVATE / name for name in libraries)]:
        search_only(tree / PRIVATE, program)

    packages = installed_packages(prefix)
    owners = {file: name for name, package in packages.items() for file in package.files}
    names = {*(COMPILED_IN & packages.keys()), *(owners[source] for source in libraries.values())}
    write_licenses(names, packages, tree / "share/licenses")


if __name__ == "__main__":
    main()
