"""The ledger is right, or it stops and says why."""

import logging
import os
import shutil
import sys
from contextlib import suppress

import pytest
from msgspec.structs import replace

from promise.orders import ACME, bid, offer
from quorumex.client import AddInstrument, QuorumexError
from support.deployments import ROOT
from support.processes import background, wait_for

pytestmark = pytest.mark.outside

# It prints what this machine lacks, and then a database's URL.
POOLER = """
from quorumex.chaos.harness import servers
print(servers.missing("pgbouncer"), flush=True)
with servers.PostgresServer() as postgres, servers.PgBouncer(postgres, 1) as pooler:
    postgres.new_database("ledger")
    print(f"{pooler.url}/ledger", flush=True)
    open(0).read()
"""
NO_PREPARED_STATEMENTS = """
import functools, psycopg
psycopg.connect = functools.partial(psycopg.connect, prepare_threshold=None)
"""


@pytest.fixture
def pooled_database():
    """The URL of a database behind PgBouncer. This checkout runs it, whatever release is tested."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    with background(command=[sys.executable, "-c", POOLER], env=env) as pooler:
        if lacking := pooler.stdout.readline().strip():
            pytest.skip(f"it needs {lacking}")
        yield pooler.stdout.readline().strip()
        pooler.communicate()


@pytest.fixture
def use_new_brokers(site):
    """A function that starts a publisher on empty brokers, which are librdkafka's mock."""

    def use():
        hosts.append(kafka.Producer({"test.mock.num.brokers": 1, "logger": logging.Logger("mock")}))
        [broker] = hosts[-1].list_topics(timeout=60).brokers.values()
        brokers = f'[posttrade.kafka]\nbrokers = "{broker.host}:{broker.port}"\n'
        site.config.write_text(config + brokers)
        site.start("publisher")

    kafka = pytest.importorskip("confluent_kafka")
    config, hosts = site.config.read_text(), []
    return use


def trade(client, numbers):
    for number in numbers:
        client.execute(offer(1))
        client.execute(bid(str(number)))


def position(client):
    """Return what ann has bought, or None if the ledger does not answer."""
    with suppress(QuorumexError):
        return sum(each.qty for each in client.positions("ann"))


def test_the_ledger_skips_no_fill_of_a_topic_that_was_recreated(site, use_new_brokers):
    client, impatient = site.client(), site.client(timeout_s=1)
    use_new_brokers()
    site.start("ledger")
    for number in range(1, 6):
        trade(client, [number])
        assert position(client) == number
    site.stop("ledger", "publisher")
    trade(client, range(6, 41))
    for number in range(100):  # So that every partition has more records than it had before.
        client.execute(replace(bid("rests"), account=str(number)))

    shutil.rmtree(site.root / "posttrade" / "publisher")
    use_new_brokers()
    wait_for((site.root / "posttrade/publisher/quorumex-events.json").exists, "a checkpoint")
    site.start("ledger")
    wait_for(lambda: site.has_ended("ledger") or position(impatient), "the ledger")
    assert position(impatient) in (None, 40)
    assert "has been recreated" in site.log("ledger")


def test_a_new_ledger_takes_no_fill_of_an_earlier_cluster_of_its_name(site, use_new_brokers):
    use_new_brokers()
    site.start("ledger")
    with site.client() as client:
        trade(client, range(5))
        assert position(client) == 5
    site.kill(*site.processes)
    for name in ("node-1", "node-2", "node-3", "posttrade"):
        shutil.rmtree(site.root / name)
    site.form()
    site.start_all()
    site.client().execute(AddInstrument(ACME))
    site.start("ledger")
    impatient = site.client(timeout_s=1)
    wait_for(lambda: site.has_ended("ledger") or position(impatient), "the ledger")
    assert not position(impatient)
    assert "which this cluster has not logged" in site.log("ledger")


def test_two_ledgers_behind_a_pooler_count_each_fill_once(pooled_database, site):
    with site.config.open("a") as config:
        config.write(f'[posttrade]\npostgres = ["{pooled_database}"]\n')
    for name in ("gateway 1", "ledger 1", "ledger 2"):
        site.start(name, prelude=NO_PREPARED_STATEMENTS)
    client = site.client()
    for number in range(1, 41):
        trade(client, [number])
        assert position(client) == number
