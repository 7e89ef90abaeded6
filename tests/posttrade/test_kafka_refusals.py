"""What both ends of the topic say when the brokers refuse them."""

import ssl
from contextlib import closing

import pytest

from quorumex.cluster.net.link_tls import CA_CERT
from quorumex.gateway.settings import GATEWAY_CERT, GATEWAY_CERT_KEY
from quorumex.ops.security.certs import issue
from quorumex.posttrade.batch import Checkpoint
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.settings import Kafka
from support.ledgers import NEEDS_SERVERS
from support.processes import wait_for
from support.refusing_kafka import TOPIC_AUTHORIZATION_FAILED, refusing_kafka

pytestmark = NEEDS_SERVERS

TOPIC = Kafka().topic
SASL = {"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password": "hunter2"}


def publish(settings):
    from quorumex.posttrade.kafka import KafkaSink

    with closing(KafkaSink(settings, print)) as sink:
        sink.send([], b"")


def consume(settings):
    from quorumex.posttrade.kafka import KafkaSource

    with closing(KafkaSource(settings, "c", Checkpoint())) as source:
        wait_for(lambda: source.read(0.1), "a refusal")


def refusal(work, brokers, options, cause):
    """Return the outage's text once it has the cause, which one attempt may be too short for."""

    def attempt():
        with pytest.raises(OutageError) as error:
            work(Kafka(brokers, options=options))
        return cause in str(error.value) and str(error.value)

    return wait_for(attempt, cause)


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr("quorumex.posttrade.kafka._METADATA_TIMEOUT_S", 0.4)


@pytest.mark.parametrize("work", [publish, consume])
def test_a_failure_of_tls_or_sasl_has_its_cause_and_its_setting(work, tmp_path):
    issue(tmp_path, ["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / GATEWAY_CERT, tmp_path / GATEWAY_CERT_KEY)
    with refusing_kafka(TOPIC, tls=tls) as brokers:
        said = refusal(work, brokers, {"security.protocol": "ssl"}, "certificate verify failed")
        assert said.endswith("ssl.* in posttrade.kafka.options")

        trusting = {"security.protocol": "sasl_ssl", "ssl.ca.location": str(tmp_path / CA_CERT)}
        said = refusal(work, brokers, trusting | SASL, "Invalid username or password")
        assert said.endswith(
            "password; see security.protocol and sasl.* in posttrade.kafka.options"
        )
        assert "hunter2" not in said

        assert "security.protocol" in refusal(work, brokers, {}, "posttrade.kafka.brokers")


@pytest.mark.parametrize("work", [publish, consume])
def test_a_topic_that_is_not_allowed_names_the_acl(work):
    with refusing_kafka(TOPIC, topic_error=TOPIC_AUTHORIZATION_FAILED) as brokers:
        assert "ACL Write" in refusal(work, brokers, {}, "Topic authorization failed")


def test_a_group_that_is_not_allowed_names_the_acl_and_the_group():
    with refusing_kafka(TOPIC) as brokers:
        said = refusal(consume, brokers, {}, "Group authorization failed")
    assert "ACL Describe on its group, which is quorumex-ledger" in said
