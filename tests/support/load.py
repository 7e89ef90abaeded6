"""Load on a real cluster, with every acknowledgement checked against the log afterwards."""

from contextlib import closing, contextmanager

from quorumex.chaos.check.ack_audit import AckAudit, Findings
from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import Traders
from quorumex.client.gateways import Gateways
from support.clusters import start_all, stop_nodes, wait_until_replicas_agree
from support.processes import run, wait_for


@contextmanager
def audited_load(cluster):
    """Run load, and yield a function that waits for more acknowledgements.

    At the end, check all of them against the log, stop the nodes and verify their files.
    """
    audit, traders = AckAudit(), Traders(7, "t", symbols=3, accounts=20)

    def keep_trading():
        target = load.acknowledged + 3000
        wait_for(lambda: load.check() or load.acknowledged >= target, "acknowledgements")

    with closing(Gateways(cluster.access, timeout_s=90)) as gateways:
        with Load(gateways, traders, batch=100, in_flight=8, observer=audit.observe) as load:
            keep_trading()
            yield keep_trading
            keep_trading()
        assert audit.compare(gateways.events(audit.first, audit.end - audit.first)) == Findings(
            0, 0
        )
    start_all(cluster)
    wait_until_replicas_agree(cluster)
    stop_nodes(cluster)
    assert "3 replicas are identical" in run("verify", "--dir", cluster.root).stdout
