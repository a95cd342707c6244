"""The docs' examples run, their links lead somewhere, and the references are complete."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import bhtpr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            yield code
        else:
            lines = code.replace("\\\n", " ").splitlines()
            yield from (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("bhtpr "))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), namespace)
        else:
            option = {"rehearse": "--runs", "analyse": "--reruns"}.get(example[0])
            command(*example, *[option, "4"] * bool(option and option not in example))


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            path = page.parent / target if target else page
            if not path.exists():
                broken.append((page.name, target))
            elif anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                if anchor not in [
                    re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
                ]:
                    broken.append((page.name, target, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_python_reference_names_every_export():
    reference = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in bhtpr.__all__ if f"`{name}`" not in reference or not getattr(bhtpr, name)] == []


def test_the_command_reference_is_current(tmp_path):
    line = ["-m", "typer", "bhtpr.cli", "utils", "docs", "--name", "bhtpr", "--output", tmp_path / "new.md"]
    subprocess.run([sys.executable, *line], check=True, capture_output=True)
    assert (tmp_path / "new.md").read_text() == (ROOT / "docs" / "commands.md").read_text(), (
        "run make reference"
    )


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "numba", "polars", "pydantic", "matplotlib"}
    program = f"import sys, bhtpr.cli; print(*{heavy} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )
