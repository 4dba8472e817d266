"""Runs clang-tidy on the named sources, with the flags of a configured build. .ci/lint calls it.

    python .ci/tidy.py BUILD SOURCE...

A source that has passed is checked again only once it, one of its headers or a setting has changed.

Much of the time would go to parsing the same libraries' headers, so those are precompiled. A source gets only
those that it has included by the end of its first header of ours, so a missing #include still shows.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Headers = frozenset[str]

INCLUDE_FOLDERS = [Path("lib"), Path(), Path("lib/api")]
SETTINGS = ["*.clang-tidy", "*environment.yml", "*.fbs", ".ci/tidy.py"]
PLUGINS = ("kernels/cuda/", "kernels/nccl/", "kernels/emulation/")  # not built without their toolkit
COSTLY = {"algorithm", "filesystem", "functional", "map", "memory", "unordered_map", "vector", "fmt/format.h"}
COSTLY |= {"catch2/catch_test_macros.hpp", "nlohmann/json.hpp", "onnx/onnx_pb.h"}
FEWEST_TO_PRECOMPILE = 5


@functools.cache
def includes_of(file: Path) -> list[Path | str]:
    """In their order: our own headers as paths, and the others by name."""
    names = re.findall(r'^#\s*include [<"](.+?)[>"]', file.read_text(), re.MULTILINE)
    folders = [file.parent, *INCLUDE_FOLDERS]
    return [next((folder / name for folder in folders if (folder / name).is_file()), name) for name in names]


def reached_from(includes: list[Path | str]) -> set[Path | str]:
    reached, waiting = set(), list(includes)
    while waiting:
        if (include := waiting.pop()) not in reached:
            reached.add(include)
            waiting += includes_of(include) if isinstance(include, Path) else []
    return reached


def leading_headers(source: Path) -> Headers:
    includes = includes_of(source)
    end = next((i + 1 for i, include in enumerate(includes) if isinstance(include, Path)), None)
    return frozenset(COSTLY & reached_from(includes[:end]))


def shared_headers(sources: list[Path]) -> dict[Path, Headers]:
    """For each source, the most of its leading headers that enough sources have in common."""
    leading = {source: leading_headers(source) for source in sources}
    counts = Counter(leading.values())
    common = [frozenset(), *(headers for headers, count in counts.items() if count >= FEWEST_TO_PRECOMPILE)]
    return {source: max((h for h in common if h <= own), key=len) for source, own in leading.items()}


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """They differ only in macros and folders, so that a precompiled header suits them all."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        toolchain, target = Path(compiler).parents[1], Path(compiler).name.removesuffix("-g++")
        flags[Path(os.path.relpath(entry["file"]))] = [
            *(
                f"--target={target}",
                f"--gcc-toolchain={toolchain}",
                f"--sysroot={toolchain / target}/sysroot",
            ),
            *("-O2", "-fopenmp-simd", "-w"),  # warnings are left to the real compiler
            *(word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))),
        ]
    return flags


def digest(files: list[Path], *words: str) -> str:
    return hashlib.sha256(b"\0".join([*map(Path.read_bytes, files), *map(str.encode, words)])).hexdigest()


def precompile(headers: Headers, users: list[list[str]], folder: str) -> list[str]:
    """Takes the flags of the sources that will use it, and returns those that they must add."""
    if not headers:
        return []
    header = Path(folder, digest([], *sorted(headers)))
    header.write_text("".join(f"#include <{name}>\n" for name in sorted(headers)))
    flags = [flag for flag in users[0] if all(flag in others for others in users)]
    language = ["-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.run(["clang++-22", *flags, *language, header, "-o", f"{header}.pch"], check=True)
    return ["-include-pch", f"{header}.pch"]


def main(build: Path, named: list[Path]) -> bool:
    known = flags_by_source(build)
    # The examples are a project of their own, which sees what the library's test does.
    flags = {
        source: known.get(source, known[Path("lib/api/api_test.cpp")])
        for source in named
        if source in known or not str(source).startswith(PLUGINS)
    }
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", *SETTINGS], text=True)
    settings = digest([Path(name) for name in listed.splitlines() if Path(name).exists()])
    (build / "passed").mkdir(exist_ok=True)

    def stamp_of(source: Path) -> Path:
        own = sorted(file for file in reached_from([source]) if isinstance(file, Path))
        return build / "passed" / digest(own, settings, str(source), *flags[source])

    stamps = {source: stamp for source in flags if not (stamp := stamp_of(source)).exists()}
    shared = shared_headers(list(stamps))
    cores = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores) as pool:
        precompiled = {
            headers: pool.submit(
                precompile, headers, [flags[s] for s in shared if shared[s] == headers], folder
            )
            for headers in set(shared.values())
        }

        def passes(source: Path) -> bool:
            added = precompiled[shared[source]].result()
            if (
                subprocess.run(["clang-tidy", "--quiet", source, "--", *flags[source], *added]).returncode
                != 0
            ):
                return False
            stamps[source].touch()
            return True

        return all(list(pool.map(passes, stamps)))


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]) else 1)
