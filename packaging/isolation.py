"""Keeps a package's libraries apart from the other copies that a Python process may have loaded.

NumPy brings the system's libstdc++, which may be too old for ours, and pyarrow its own Arrow. The loader
shares libraries by name, symbols by version, and GNU_UNIQUE symbols always, so all three are changed.
"""

from pathlib import Path

from bundle import PRIVATE, is_program, output_of
from elftools.elf.elffile import ELFFile

# Each new prefix has the ELF hash of the old one, so only the table of strings has to change.
VERSION_PREFIXES = {b"\0GLIBCXX_": b"\0GLHRCXX_", b"\0CXXABI_": b"\0CXWQBI_", b"\0GCC_": b"\0FSC_"}

STB_WEAK, STB_GNU_UNIQUE = 2, 10
SYMBOL_BYTES, INFO_OFFSET = 24, 4  # of an Elf64_Sym, and of its st_info


def section_of(program: Path, name: str) -> slice:
    with program.open("rb") as file:
        header = ELFFile(file).get_section_by_name(name).header
    return slice(header.sh_offset, header.sh_offset + header.sh_size)


def make_symbols_private(program: Path) -> None:
    contents = bytearray(program.read_bytes())
    strings, symbols = section_of(program, ".dynstr"), section_of(program, ".dynsym")
    for old, new in VERSION_PREFIXES.items():
        contents[strings] = contents[strings].replace(old, new)
    for at in range(symbols.start + INFO_OFFSET, symbols.stop, SYMBOL_BYTES):
        if contents[at] >> 4 == STB_GNU_UNIQUE:
            contents[at] = STB_WEAK << 4 | contents[at] & 0xF
    program.write_bytes(contents)


def isolate(package: Path) -> None:
    bundled = [path for path in (package / PRIVATE).iterdir() if not path.name.startswith("libortrain")]
    names = {path.name: path.name.replace(".so", "-ortrain.so", 1) for path in bundled}
    for path in bundled:
        output_of("patchelf", "--set-soname", names[path.name], path.rename(path.with_name(names[path.name])))
    replacements = [word for old, new in names.items() for word in ("--replace-needed", old, new)]
    for program in filter(is_program, package.rglob("*")):
        output_of("patchelf", *replacements, program)
        make_symbols_private(program)
