"""Every way of installing gives a package that works outside the checkout. It needs a registry."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def sh(tmp_path):
    """Runs a program of a new virtual environment, in an empty directory."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def sh(program, *arguments, status=0, **variables):
        done = subprocess.run(
            [tmp_path / "venv" / "bin" / program, *arguments],
            cwd=tmp_path,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return sh


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def assert_demo_runs(sh, build):
    assert f"({build})" in sh("quorumex", "--version")
    assert "replicas agree  yes" in sh("quorumex", "demo", "--seconds", "2")


def package_files(clone):
    """Return the files that a wheel must have: all of src/ through its symlinks, and the protos."""
    walk = os.walk(clone / "src" / "quorumex", followlinks=True)
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    files = {path.relative_to(clone / "src").as_posix() for path in paths}
    # The files for deployment are used from a checkout.
    return {name for name in files if "/deploy/" not in name} | proto_files(clone)


def proto_files(clone):
    root = clone / "proto"
    return {path.relative_to(root).as_posix() for path in root.rglob("*.proto")}


def test_from_a_wheel_built_from_the_source_archive(sh, clone):
    sh("pip", "install", "build")
    expected, protos = package_files(clone), proto_files(clone)
    assert "quorumex/v1/exchange.proto" in protos
    sh("python", "-m", "build", clone, MYPYC_OPT_LEVEL="0")
    [archive], [wheel] = clone.glob("dist/*.tar.gz"), clone.glob("dist/*.whl")
    with tarfile.open(archive) as packed:
        archived = {member.name.partition("/")[2] for member in packed if member.isfile()}
    assert {f"proto/{name}" for name in protos} - archived == set()
    with zipfile.ZipFile(wheel) as packed:
        assert expected - set(packed.namelist()) == set()

    sh("pip", "install", wheel, "grpcio-tools")
    assert_demo_runs(sh, "compiled")
    site_packages = sh("python", "-c", "import site; print(site.getsitepackages()[0])").strip()
    sh("python", "-m", "grpc_tools.protoc", f"-I{site_packages}", "-oapi.binpb", *protos)


def test_a_checkout_without_symlinks_fails_with_the_cause_and_the_cure(sh, tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "-q", "-c", "core.symlinks=false", ROOT, clone], check=True)
    said = sh("pip", "wheel", "--no-deps", clone, status=1, CC="no-such-compiler")
    assert "must be symlinks in src/quorumex/, and are not: api, chaos, cli," in said
    assert "git clone -c core.symlinks=true" in said
    assert not list(tmp_path.glob("*.whl"))


def test_from_a_git_url_without_a_compiler(sh, tmp_path):
    said = sh("pip", "install", "-v", f"git+{ROOT.as_uri()}", CC="no-such-compiler")
    assert "will run interpreted" in said
    assert_demo_runs(sh, "interpreted")

    # The test kit needs no pytest, and its plugin leaves an old one's unrelated run alone.
    sh("python", "-c", "from quorumex.testing import Cluster")
    sh("pip", "install", "pytest==7.2.0", "pluggy==1.0.0")
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    arguments = ["-W", "error::pytest.PytestWarning", "test_other.py"]
    assert "1 passed" in sh("python", "-c", f"import quorumex, pytest; pytest.main({arguments})")


def test_editable(sh, clone):
    sh("pip", "install", "-e", clone)
    assert "(interpreted)" in sh("quorumex", "--version")
