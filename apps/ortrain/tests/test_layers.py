"""The folders of the library use only those that docs/architecture.md lists above them."""

import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def includes():
    """What each header and its source include of the project, both without their endings."""
    found = {}
    for path in [*ROOT.glob("lib/**/*"), *ROOT.glob("kernels/**/*")]:
        if path.suffix not in (".h", ".cpp") or re.search(r"(_test$|^test)", path.stem):
            continue
        unit = str(path.relative_to(ROOT).with_suffix(""))
        names = re.findall(r'#include "([^"]+)\.h"', path.read_text())
        units = {name if name.startswith("kernels/") else "lib/" + name for name in names}
        found.setdefault(unit, set()).update(each for each in units - {unit} if (ROOT / f"{each}.h").exists())
    return found


def folder_of(unit):
    return "/".join(unit.split("/")[:2])


def test_folders_use_only_those_above_them():
    table = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \|", table, re.M)
    place = {name: i for i, row in enumerate(rows) for name in row.split(", ")}
    upwards = [
        (unit, used)
        for unit, all_used in includes().items()
        for used in all_used
        if place[folder_of(used)] > place[folder_of(unit)]
    ]
    assert not upwards


def test_no_files_above_the_compiler_include_each_other():
    """The compiler's operators are defined in terms of one another, so they may."""
    compiler = re.compile(r"kernels/|lib/(base|graph|ops|onnx|autodiff|program|memory|runtime|transform)/")
    graph = {unit: used for unit, used in includes().items() if not compiler.match(unit)}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > len(graph) > 100
