"""Makes the wheel from a tree that bundle.py has been run on, and prints its path.

It runs in the environment of packaging/environment.yml, within the project's. scripts/package does that.
"""

import argparse
import platform
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from bundle import PRIVATE, output_of
from isolation import isolate

ROOT = Path(__file__).resolve().parents[1]
PLATFORM = f"manylinux_2_34_{platform.machine()}"


def stable_module(tree: Path, build: Path) -> Path:
    """The extension for Python 3.12 and later."""
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dortrain_DIR={tree}/lib/cmake/ortrain"]
    settings += ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"]
    output_of("cmake", "--fresh", "-G", "Ninja", "-S", ROOT / "python", "-B", build, *settings)
    output_of("cmake", "--build", build)
    return build / "ortrain/_native.abi3.so"


def fill_package(package: Path, tree: Path, modules: list[Path]) -> None:
    shutil.copytree(ROOT / "python/ortrain", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "python/ortrain_launcher.py", package.parent)
    for folder in ("bin", PRIVATE, "share"):
        shutil.copytree(tree / folder, package / folder)
    shutil.copy(tree / "lib/libortrain.so.0", package / "lib")
    for module in modules:
        output_of(
            "patchelf",
            "--force-rpath",
            "--set-rpath",
            f"$ORIGIN/lib:$ORIGIN/{PRIVATE}",
            shutil.copy(module, package),
        )


def write_metadata(stage: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fields = [("Metadata-Version", "2.4"), ("Name", project["name"]), ("Version", project["version"])]
    fields += [("Summary", project["description"]), ("License-Expression", project["license"])]
    fields += [("Requires-Python", project["requires-python"]), ("Description-Content-Type", "text/markdown")]
    fields += [("Requires-Dist", each) for each in project["dependencies"]]
    for extra, needs in project["optional-dependencies"].items():
        fields += [
            ("Provides-Extra", extra),
            *(("Requires-Dist", f'{each}; extra == "{extra}"') for each in needs),
        ]
    folder = stage / f"{project['name']}-{project['version']}.dist-info"
    folder.mkdir()
    header = "".join(f"{name}: {value}\n" for name, value in fields)
    (folder / "METADATA").write_text(f"{header}\n{(ROOT / project['readme']).read_text('utf-8')}", "utf-8")
    scripts = "".join(f"{name} = {function}\n" for name, function in project["scripts"].items())
    (folder / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")
    tag = f"cp311-abi3-{PLATFORM}"
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: ortrain\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )


def audit(wheel: Path) -> None:
    report = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
    if f'is consistent with the following platform tag: "{PLATFORM}"' not in report:
        sys.exit(f"auditwheel does not find {wheel.name} to be {PLATFORM}: {report}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("build", type=Path, help="the build folder, which has the module for Python 3.11")
    parser.add_argument("folder", type=Path, help="that gets the wheel")
    given = parser.parse_args()
    tree, build = given.tree.resolve(), given.build.resolve()
    modules = [
        *build.glob("python/ortrain/_native.cpython-311*.so"),
        stable_module(tree, build / "python-abi3"),
    ]
    if len(modules) < 2:
        sys.exit(f"{build} has no module for Python 3.11; build with scripts/build")
    with tempfile.TemporaryDirectory(dir=given.folder, prefix=".wheel") as scratch:
        stage = Path(scratch, "stage")
        fill_package(stage / "ortrain", tree, modules)
        isolate(stage / "ortrain")
        write_metadata(stage)
        output_of(sys.executable, "-m", "wheel", "pack", stage, "--dest-dir", scratch)
        (wheel,) = Path(scratch).glob("*.whl")
        audit(wheel)
        print(wheel.replace(given.folder / wheel.name))


if __name__ == "__main__":
    main()
