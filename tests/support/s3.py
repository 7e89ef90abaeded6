"""A real S3 server, SeaweedFS, on loopback and with its telemetry off."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from quorumex.ops.local.layout import free_base_port
from support.processes import wait_for

BUCKET = "backups"
ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY", "test-secret-that-no-log-may-show"


class S3Server(ExitStack):
    """The server, with one bucket. `env` is an environment in which `quorumex` uses it."""

    def __init__(self, root):
        super().__init__()
        boto3 = pytest.importorskip("boto3")
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS is not installed")
        self._root, self._port, self._process = root, free_base_port(2), None
        root.mkdir()
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (root / "s3.json").write_text(json.dumps({"identities": [identity]}))
        url = f"http://127.0.0.1:{self._port}"
        self.env = {name: value for name, value in os.environ.items() if "AWS_" not in name} | {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        session = boto3.session.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        direct = pytest.importorskip("botocore.config").Config(proxies={})
        self.client = session.client("s3", endpoint_url=url, config=direct)

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(self.stop)
            self.start()
            self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="first", Body=b"x")  # It waits for a volume.
            self.push(undo.pop_all())
        return self

    def start(self):
        command = ["weed", "server", "-s3", "-master.telemetry=false", f"-dir={self._root}"]
        command += "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-s3.config={self._root}/s3.json"
        command += "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=512", "-volume.max=32"
        command += "-master.raftHashicorp", "-master.electionTimeout=1s", "-volume.minFreeSpace=0"
        for number, part in enumerate(("s3", "master", "volume", "filer")):
            port = self._port + 2 * number
            command += f"-{part}.port={port}", f"-{part}.port.grpc={port + 1}"
        with (self._root / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._root)
        wait_for(self._listens, "the S3 server")

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        for port in range(self._port, self._port + 8):  # It has no setting for where these go.
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()

    def _listens(self):
        assert self._process.poll() is None, (self._root / "log").read_text()[-2000:]
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), 1):
            return True
        return False
