"""Which gateway a client prefers."""

from collections import Counter

import jwt

from quorumex.client.access import Access, by_preference

GATEWAYS = [f"gateway-{number}:7400" for number in range(4)]
ACCOUNTS = [f"account-{number}" for number in range(2000)]


def test_accounts_spread_evenly_and_only_a_lost_gateways_own_change_over():
    before = {account: by_preference(GATEWAYS, account)[0] for account in ACCOUNTS}
    assert all(400 < count < 600 for count in Counter(before.values()).values())
    after = {account: by_preference(GATEWAYS[:0:-1], account)[0] for account in ACCOUNTS}
    assert {before[account] for account in ACCOUNTS if before[account] != after[account]} == {
        GATEWAYS[0]
    }


def test_the_account_is_the_tokens_subject_unless_it_is_given():
    for account in ACCOUNTS[:10]:
        token = jwt.encode({"sub": account}, "k" * 32)
        assert Access.given(GATEWAYS, token).addresses == by_preference(GATEWAYS, account)
        assert Access.given(GATEWAYS, token, account="x").addresses == by_preference(GATEWAYS, "x")
