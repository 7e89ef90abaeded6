"""Runs each of the harness's processes in a container, through testcontainers.

They share the link proxy's network, as those of a pod do, and mount the harness's directory at its
own path. So the config and the faults are the same as for local processes.
"""

import os
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from docker.errors import DockerException, ImageNotFound
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from quorumex.chaos.harness.backend import LOOPBACK, MODULE
from quorumex.ops.local.child import EXIT_MUST_BE_REPLACED, log_path
from quorumex.ops.local.layout import LaunchError


class Containers:
    """The `Backend` that runs Docker containers from a local image."""

    listen_host = "0.0.0.0"

    def __init__(self, root: Path, image: str) -> None:
        self._root = root
        self._image = image
        self._cleanup = ExitStack()
        self._proxy: _Container | None = None
        try:
            client = DockerClient().client
            self._cleanup.callback(client.close)
            client.images.get(image)  # Never pull it: a registry's image of that name is not ours.
        except ImageNotFound:
            advice = f"run `docker build --tag {image} .` in Quorumex's source"
            raise LaunchError(f"Docker has no image {image}; {advice}") from None
        except DockerException as error:
            raise LaunchError(f"Docker does not answer: {error}") from None

    def process(self, name: str, arguments: list[str], ports: list[int]) -> "_Container":
        entry = ["python", "-P", "-m", MODULE, str(self._root), *arguments]
        options: dict[str, Any] = {"entrypoint": entry, "user": f"{os.getuid()}:{os.getgid()}"}
        if self._proxy is not None:
            options["network_mode"] = f"container:{self._proxy.id}"
        spec: Any = DockerContainer(self._image, **options)
        spec.with_volume_mapping(self._root, str(self._root), "rw")
        spec.ports = {str(port): (LOOPBACK, port) for port in ports}
        container = _Container(name, spec, log_path(self._root, name))
        self._cleanup.callback(container.remove)
        self._proxy = self._proxy or container
        return container

    def close(self) -> None:
        self._cleanup.close()


class _Container:
    """A container as a `Process`. SIGSTOP and SIGCONT pause and unpause it."""

    def __init__(self, name: str, spec: DockerContainer, log: Path) -> None:
        self._name = name
        self._spec = spec
        self._log = log
        self._docker: Any = None  # Once it has been created.

    @property
    def id(self) -> str:
        return self._spec.get_container_id()

    @property
    def is_running(self) -> bool:
        return bool(self._state().get("Running"))

    @property
    def must_be_replaced(self) -> bool:
        state = self._state()
        return not state.get("Running") and state.get("ExitCode") == EXIT_MUST_BE_REPLACED

    def start(self) -> None:
        if self._docker is None:
            self._docker = self._spec.start().get_wrapped_container()
        else:
            self._docker.start()

    def signal(self, number: int) -> None:
        state = self._state()
        if number == signal.SIGSTOP and state.get("Status") == "running":
            self._docker.pause()
        elif number == signal.SIGCONT and state.get("Paused"):
            self._docker.unpause()
        elif number not in (signal.SIGSTOP, signal.SIGCONT) and state.get("Running"):
            self._docker.kill(number)

    def explain_exit(self) -> str:
        last_line = self._docker.logs(tail=1).decode(errors="replace").strip()
        return f"{self._name} exited with status {self._state()['ExitCode']}: {last_line}"

    def remove(self) -> None:
        try:
            if self._docker is not None:
                self._log.write_bytes(self._docker.logs())
        finally:
            self._spec.stop()

    def _state(self) -> dict[str, Any]:
        if self._docker is None:
            return {}
        self._docker.reload()
        return dict(self._docker.attrs["State"])
