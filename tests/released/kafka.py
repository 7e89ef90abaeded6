"""The publisher of a local cluster, run against librdkafka's mock brokers."""

import json
import logging
from contextlib import contextmanager

from support.processes import background

TOPIC = "quorumex-events"


@contextmanager
def publishing(root):
    """Run the publisher on new, empty brokers, and yield their addresses."""
    from confluent_kafka import Producer

    host = Producer({"test.mock.num.brokers": 1, "logger": logging.Logger("mock")})
    [broker] = host.list_topics(timeout=60).brokers.values()
    brokers, config = f"{broker.host}:{broker.port}", root / "publisher.toml"
    settings = (root / "cluster.toml").read_text()
    config.write_text(settings.replace('brokers = ""', f'brokers = "{brokers}"'))
    try:
        with background("publisher", "--config", config):
            yield brokers
    finally:
        config.unlink()


def checkpoint(root):
    """Return the publisher's stored place: its `places` by shard, and its `moves` by symbol."""
    path = root / "posttrade" / "publisher" / f"{TOPIC}.json"
    return json.loads(path.read_bytes())["cut"] if path.exists() else {}
