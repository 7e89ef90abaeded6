"""`journal dump` prints each released kind of record under the word that the release printed."""

from typing import get_args

import pytest

from quorumex.cluster.state_machine.inputs import Input
from quorumex.ops.admin.dump import kind_of
from quorumex.venue.schema.commands import Command
from quorumex.venue.schema.events import Event

COMMANDS = """
1:new_order 2:cancel 3:amend 4:reduce 5:replace 6:mass_cancel 7:add_instrument 8:set_market_state
9:set_account 10:set_limits 11:unknown 12:pause 13:resume 14:multi_leg 15:cancel_on_disconnect
16:set_quote 17:set_schedule 18:act_as 19:note 31:forbidden 32:found_map 33:add_shard 34:adopt_map
35:begin_move 36:depart 37:deliver 38:end_move 39:copy_switch 40:split_credit 41:take_share
42:settle
"""
EVENTS = """
1:accepted 2:rejected 3:trade 4:cancelled 5:amended 6:instrument_added 7:market_state_changed
8:account_changed 9:limits_changed 10:triggered 11:repriced 12:sliced 13:exit_sized 14:paused
15:resumed 16:quote_changed 17:uncrossed 18:schedule_changed 19:symbol_moved 20:operator_acted
"""
INPUTS = "1:open_session 2:close_session 3:batch 4:take_snapshot 5:use_rules 6:begin_epoch"


@pytest.mark.parametrize(
    ("union", "released"),
    [(Command, COMMANDS), (Event, EVENTS), (Input, INPUTS)],
    ids=["commands", "events", "inputs"],
)
def test_each_tag_keeps_its_word(union, released):
    printed = {f"{each.__struct_config__.tag}:{kind_of(each)}" for each in get_args(union)}
    assert set(released.split()) <= printed
