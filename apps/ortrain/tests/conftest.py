"""The tests in this folder drive build/bin/ortrain, or $ORTRAIN, as a user would."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("ORTRAIN", ROOT / "build/bin/ortrain")).resolve()

pytest.register_assert_rewrite("bf16_sums", "task_checks", "exported", "operator_checks", "small_models")


@pytest.fixture(scope="session")
def binary():
    if not os.access(BINARY, os.X_OK):
        pytest.exit(f"there is no {BINARY}; run scripts/build, or set ORTRAIN", returncode=1)
    return BINARY


@pytest.fixture
def ortrain(binary, tmp_path):
    """Runs the binary in the test's own folder, checks its exit status, and returns the CompletedProcess."""

    def run(*arguments, status=0):
        words = [str(word) for word in arguments]
        done = subprocess.run(
            [binary, *words], cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=300
        )
        assert done.returncode == status, f"ortrain {' '.join(words)} exited {done.returncode}: {done.stderr}"
        return done

    return run
