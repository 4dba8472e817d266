"""The manual: its generated pages are current, its commands work, and its links lead somewhere."""

import os
import re
import subprocess

import pytest
from conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = r"\d+\.\d+(?:e-\d+)?"
END_OF_BLOCK = "--- end of block ---"


@pytest.mark.parametrize(("command", "page"), [("help", "docs/flags.md"), ("ops", "docs/operators.md")])
def test_a_generated_page_is_current(ortrain, command, page):
    assert (ROOT / page).read_text() == ortrain(command, "--markdown").stdout, (
        f"run: build/bin/ortrain {command} --markdown > {page}"
    )


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]*", text))


@pytest.fixture
def flags_by_command(ortrain):
    commands = re.findall(r"^  (\S+) ", ortrain("--help").stdout, re.MULTILINE)
    assert "run" in commands
    return {command: flags_in(ortrain(command, "--help").stdout) for command in commands}


def test_the_page_of_flags_has_a_row_for_every_flag(flags_by_command):
    page = (ROOT / "docs/flags.md").read_text()
    rows = flags_in(" ".join(re.findall(r"^\| `(.*?)`", page, re.MULTILINE)))
    for command, flags in flags_by_command.items():
        assert f"\n## {command}\n" in page
        assert flags - rows == {"--help"}


def test_every_example_uses_flags_that_its_command_has(flags_by_command):
    examples = [
        (page.name, command, rest)
        for page in PAGES
        for language, code in FENCED.findall(page.read_text())
        if language in ("sh", "console")
        for command, rest in re.findall(r"\bortrain ([a-z][a-z-]*)([^#|\n]*)", code.replace("\\\n", ""))
        if command in flags_by_command
    ]
    assert len(examples) > 50
    unknown = [(*where, flags_in(rest) - flags_by_command[where[1]]) for *where, rest in examples]
    assert [example for example in unknown if example[-1]] == []


def steps_of(page):
    """Each shell block of a page, with the lines of the text block that follows it."""
    steps = []
    for language, code in FENCED.findall(page.read_text()):
        if language == "sh":
            steps.append((code, []))
        elif language == "text":
            steps[-1][1].extend(code.splitlines())
    return steps


def is_close(printed, shown, unit):
    # Rounding differs between processors, and training amplifies it.
    return float(printed) == pytest.approx(
        float(shown), abs=2 if unit == "%" else 0.05, rel=0 if unit else 0.15
    )


def matches(printed, shown):
    """Words and whole numbers have to be equal and decimals close, and "..." stands for anything."""
    words = [
        ".*".join(map(re.escape, text.split("..."))) for text in re.split(DECIMAL, " ".join(shown.split()))
    ]
    found = re.fullmatch(f"({DECIMAL})".join(words), " ".join(printed.split()))
    decimals = re.findall(f"({DECIMAL})(%?)", shown)
    return found and all(is_close(got, *wanted) for got, wanted in zip(found.groups(), decimals, strict=True))


def check_steps(steps, binary, folder):
    """Runs the blocks in one shell, as a reader would in a checkout."""
    (folder / "testdata").symlink_to(ROOT / "testdata")
    (folder / "bin").mkdir()
    (folder / "bin/ortrain").symlink_to(binary)
    script = "exec 2>&1\n" + "".join(f"{code}echo '{END_OF_BLOCK}'\n" for code, _ in steps)
    environment = os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        ["bash", "-euc", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout
    for (code, shown), output in zip(steps, done.stdout.split(END_OF_BLOCK)[:-1], strict=True):
        for line in shown:
            assert any(matches(printed, line) for printed in output.splitlines()), f"{line}\n{code}{output}"


@pytest.mark.unsanitized
def test_the_tutorial_prints_what_it_shows(binary, tmp_path):
    steps = steps_of(ROOT / "docs/tutorial.md")
    assert sum(bool(shown) for _, shown in steps) >= 10
    check_steps(steps, binary, tmp_path)


def test_the_readmes_job_prints_what_it_shows(binary, tmp_path):
    [job] = [(code, shown) for code, shown in steps_of(ROOT / "README.md") if shown]
    check_steps([job], binary, tmp_path)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each relative link, as the file that it names and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {target for target, _ in links_of(index)} == {index}
