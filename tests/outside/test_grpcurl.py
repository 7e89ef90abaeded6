"""The grpcurl commands in the docs work as written, from reflection alone."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH"),
]


def test_grpcurl_places_an_order(cluster):
    text = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    script = re.search(r"```sh\n(grpcurl.*?)```", text, re.DOTALL)[1].replace("\\\n", "")
    script = script.replace("$QUORUMEX_TOKEN", cluster.access.token())
    for arguments in script.replace("127.0.0.1:7400", cluster.address).split("grpcurl")[1:]:
        output = subprocess.check_output(["grpcurl", *shlex.split(arguments)])
    result = json.loads(output)["result"]
    assert (result["status"], result["open_qty"]) == ("ORDER_STATUS_OPEN", "100")
