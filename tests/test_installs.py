"""A wheel and a git URL each give a whole product, which writes nothing into its own install."""

import os
import subprocess
import sys

import pytest

from tests.installed import ROOT, run_the_demo_the_tutorial_and_a_trial


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_the_tutorial_and_the_service(source, tmp_path, monkeypatch):
    site = tmp_path / "site"
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    installed = sorted(site.rglob("*"))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    assert python("-c", "import bhtpr; print(bhtpr.__file__)").stdout.startswith(f"{site}{os.sep}")

    run_the_demo_the_tutorial_and_a_trial(sys.executable)
    assert sorted(site.rglob("*")) == installed


@pytest.mark.parametrize(
    ("missing", "line", "extra"),
    [
        ("sqlalchemy", "trial status --db trial.db", "serve"),
        ("fastapi", "serve --db trial.db", "serve"),
        ("psycopg", "trial status --db postgresql://127.0.0.1/trial", "postgres"),
        ("icu_sepsis", "run icu-sepsis", "sepsis"),
    ],
)
def test_a_missing_extra_gives_the_install_command(missing, line, extra, tmp_path):
    program = f"import sys; sys.modules[{missing!r}] = None; from bhtpr.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *line.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert f'pip install ".[{extra}]"' in done.stderr
    assert "Traceback" not in done.stderr
