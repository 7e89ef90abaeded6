"""Every way of installing gives a package that works outside the checkout. It needs a registry."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def sh(tmp_path):
    """Runs a program of a new virtual environment, in an empty directory."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def sh(program, *arguments, **variables):
        done = subprocess.run(
            [tmp_path / "venv" / "bin" / program, *arguments],
            cwd=tmp_path,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return sh


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def assert_demo_runs(sh, build):
    assert f"({build})" in sh("quorumex", "--version")
    assert "replicas agree  yes" in sh("quorumex", "demo", "--seconds", "2")


def test_from_a_wheel_built_from_the_source_archive(sh, clone):
    sh("pip", "install", "build")
    sh("python", "-m", "build", clone)
    sh("pip", "install", *clone.glob("dist/*.whl"))
    assert_demo_runs(sh, "compiled")


def test_from_a_git_url_without_a_compiler(sh):
    said = sh("pip", "install", "-v", f"git+{ROOT.as_uri()}", CC="no-such-compiler")
    assert "will run interpreted" in said
    assert_demo_runs(sh, "interpreted")


def test_editable(sh, clone):
    sh("pip", "install", "-e", clone)
    assert "(interpreted)" in sh("quorumex", "--version")
