"""The deployment guide's three hosts, as folders of this machine that each have their own keys."""

import asyncio
import shutil
from contextlib import ExitStack

from quorumex.cluster.net.probe import probe
from quorumex.ops.config.file import ConfigFile
from quorumex.ops.local.child import Child
from quorumex.ops.local.layout import free_base_port
from quorumex.ops.security import certs, keys
from support.processes import wait_for
from support.web import fetch

# Runs `ssh root@HOST runuser -u USER -- COMMAND...` with that host's folder as /etc/quorumex.
SSH = 'host=${1#root@}; shift 5; exec "${@/#\\/etc\\/quorumex/$PWD/$host}"'


class ThreeHosts(ExitStack):
    """With TLS: a node on each host, gateways on the first two, and the dashboard on the third."""

    def __init__(self, root):
        super().__init__()
        self.root, self.children, base = root, {}, free_base_port(3)
        at = [f"127.0.0.1:{base + offset}" for offset in range(10)]
        metrics = [f"127.0.0.1:{base + 100 + offset}" for offset in range(10)]
        self.gateways, self.web, self.dashboard = at[4:6], at[6:8], at[8]
        names = "node 1", "node 2", "node 3", "gateway 1", "gateway 2", "dashboard 3"
        self.metrics = dict(zip(names, metrics[1:], strict=False))

        text = f'cluster = "market"\n[security]\ntls = true\n[dashboard]\nlisten = "{at[8]}"\n'
        text += f"gateways = {self.gateways[:1]}\n"
        for n in (1, 2, 3):
            text += f'[[nodes]]\nid = {n}\naddress = "{at[n]}"\ndata_dir = "node-{n}"\n'
            text += f'metrics_listen = "{metrics[n]}"\n'
        (site := root / "site").mkdir()
        (site / "cluster.toml").write_text(text)
        self.file = ConfigFile(site / "cluster.toml")
        keys.make_missing(self.file.keys_dir)
        certs.issue(self.file.keys_dir, ["127.0.0.1"])
        self.access = self.file.operator(self.gateways)
        for n in (1, 2, 3):
            offline = shutil.ignore_patterns("token.key", "ca.key")
            shutil.copytree(site, root / f"host{n}", ignore=offline)
            ConfigFile(self.config_of(n)).node_files(n).create(founding=True)

    def config_of(self, host):
        return self.root / f"host{host}" / "cluster.toml"

    def keys_of(self, host):
        return self.root / f"host{host}" / "keys"

    def start(self, *names):
        """Start these processes, or all. One that is running is first asked to stop."""
        for name in names or self.metrics:
            if name not in self.children:
                child = Child(name, self._arguments(name), self.root / f"{name}.log")
                self.children[name] = child
                self.callback(child.wait)
                self.callback(child.ask_to_stop)
            self.children[name].ask_to_stop()
            self.children[name].start()

    def wait_until_ready(self):
        def is_ready(name):
            assert self.children[name].is_running, self.log(name)
            return fetch(self.metrics[name], "/readyz")[0] == 200

        wait_for(lambda: all(map(is_ready, self.children)), "every process to be ready")

    def statuses(self):
        return asyncio.run(probe(self.file.shards[0]))

    def log(self, name):
        return self.children[name].log.read_text()

    def _arguments(self, name):
        verb, host = name.split()
        arguments = [verb, "--config", str(self.config_of(host))]
        if verb == "node":
            return [*arguments, "--id", host]
        if verb == "gateway":
            index = int(host) - 1
            arguments += "--listen", self.gateways[index], "--web-listen", self.web[index]
        return [*arguments, "--metrics-listen", self.metrics[name]]
