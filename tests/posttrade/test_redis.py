"""The leaderboard on one Redis server and on a cluster, and what it says when Redis refuses it."""

from contextlib import closing, suppress

import pytest

from quorumex.chaos.harness.servers import RedisServer
from quorumex.posttrade.errors import OutageError
from quorumex.posttrade.extras import open_redis_leaderboard
from quorumex.posttrade.leaderboard import LeaderboardHead, sort_key
from quorumex.posttrade.settings import PostTrade
from support.ledgers import NEEDS_SERVERS
from support.processes import wait_for
from support.redis_cluster import Node, ask, redis_cluster

pytestmark = NEEDS_SERVERS

TENANTS = ["t", "{other}", "}{"]


def board_at(url):
    return closing(open_redis_leaderboard(PostTrade(redis=url), "c"))


def rewrite(board, stamp, profit):
    scores = {(tenant, name): profit * n for tenant in TENANTS for n, name in enumerate("ab")}
    board.write(LeaderboardHead(stamp, stamp, {}, {}), scores, is_rewrite=True)


def assert_holds(board, stamp, profit):
    head = board.head()
    assert head.stamp == stamp
    for tenant in TENANTS:
        assert board.top(head, tenant, 5) == ([(1, "b", profit), (2, "a", 0)], 2)
        assert board.standing(head, tenant, "a") == (2, "a", 0)


def succeeds(work):
    with suppress(OutageError):
        work()
        return True


def test_one_server_keeps_the_keys_of_the_first_release():
    with RedisServer() as server, board_at(server.url) as board:
        head = '{"stamp":"s","generation":"g","complete":{},"rounds":{}}'
        ask(server, "SET", "quorumex:c:head", head)
        ask(server, "ZADD", "quorumex:c:board:g:order:t", 0, sort_key(7) + "ann")
        ask(server, "HSET", "quorumex:c:board:g:keys:t", "ann", sort_key(7))
        keys = set(ask(server, "KEYS", "*"))
        board.write(board.head(), {("t", "bob"): 9}, is_rewrite=False)
        assert board.top(board.head(), "t", 5) == ([(1, "bob", 9), (2, "ann", 7)], 2)
        assert board.standing(board.head(), "t", "ann") == (2, "ann", 7)
        assert set(ask(server, "KEYS", "*")) == keys


def test_a_board_on_a_cluster_follows_its_slot_through_a_failover():
    with (
        redis_cluster("c") as (other, owner),
        Node() as replica,
        board_at(other.url) as board,
        board_at(owner.url) as through_owner,
    ):
        replica.join(owner)
        rewrite(board, "first", 1)
        rewrite(board, "second", 2)
        assert_holds(through_owner, "second", 2)
        assert ask(other, "DBSIZE") == 0
        assert 0 < ask(owner, "TTL", "quorumex:{c}:board:first:order:t") <= 10

        owner_id = ask(owner, "CLUSTER", "MYID")
        wait_for(lambda: owner_id in ask(replica, "CLUSTER", "NODES"))
        ask(replica, "CLUSTER", "REPLICATE", owner_id)
        wait_for(lambda: ask(replica, "DBSIZE") and replica.is_up())
        wait_for(lambda: "slave" in ask(other, "CLUSTER", "NODES"))
        owner.kill()
        with pytest.raises(OutageError, match=r"Redis at .* \(posttrade.redis\)"):
            rewrite(board, "lost", 3)
        ask(replica, "CLUSTER", "FAILOVER", "TAKEOVER")
        wait_for(lambda: succeeds(lambda: rewrite(board, "third", 3)))
        wait_for(lambda: succeeds(through_owner.head))  # The server in its URL is still down.
        assert_holds(through_owner, "third", 3)
        board.drop()
        assert ask(replica, "DBSIZE") == 0


def test_a_refusal_has_the_servers_own_cause_and_the_setting():
    def refusal(url):
        with board_at(url) as board, pytest.raises(OutageError, match=r"posttrade\.redis") as error:
            rewrite(board, "s", 1)
        assert "hunter" not in str(error.value)
        return str(error.value)

    with Node() as node:
        assert "Hash slot not served" in refusal(node.url)
        assert "SELECT is not allowed in cluster mode" in refusal(f"{node.url}/1")
        assert "invalid username-password" in refusal(node.url.replace("//", "//ann:hunter2@"))


def test_the_documented_acl_is_enough():
    rules = "~quorumex:*", "+@read", "+@write", "+@scripting", "+@connection", "+cluster|slots"
    with RedisServer() as server, redis_cluster("c") as nodes:
        for each in (server, *nodes):
            ask(each, "ACL", "SETUSER", "ann", "on", ">secret", *rules, "-@dangerous")
        for each in (server, nodes[0]):
            with board_at(each.url.replace("//", "//ann:secret@")) as board:
                rewrite(board, "s", 1)
                assert_holds(board, "s", 1)
