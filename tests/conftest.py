import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# A shell's background job inherits an ignored SIGINT, which the tests of Ctrl-C and their children need.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH; .ci/run installs it")
    return path


@pytest.fixture
def command(tmp_path):
    """Run `bhtpr` in a scratch folder, as a user would."""

    def run(*arguments, status=0, env=None):
        line = [sys.executable, "-m", "bhtpr", *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
