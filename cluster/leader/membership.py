"""Leadership transfer, and adding and removing members, as the leader handles them. No I/O.

A request is answered "not yet" until what it asks for has committed, so a caller just asks again,
of this leader or the next. A new member starts as a learner, and is promoted once it has caught up.
"""

from msgspec.structs import replace

from quorumex.cluster.protocol.replies import Done, RefusalCause, Refused, Transferring
from quorumex.cluster.raft.core import MIN_VOTERS, Raft
from quorumex.cluster.raft.leadership import Leadership
from quorumex.cluster.settings import Address

MAX_MEMBERS = 9

_COMMITTING = Refused(RefusalCause.NOT_YET, "a change of members has not committed yet")


def transfer(
    raft: Raft, lead: Leadership, now: float, successor: int | None
) -> Transferring | Refused:
    """Start a leadership transfer to `successor`, or to the best placed voter if that is None."""
    voters = raft.log.members.voters
    if successor == raft.me:
        return Transferring(successor)
    if successor is not None and successor not in voters:
        names = ", ".join(map(str, voters))
        return Refused(
            RefusalCause.BAD_TRANSFER, f"node {successor} is not one of the voters, {names}"
        )
    for node in lead.possible_successors(now):
        if successor in (None, node) and raft.transfer(now, node):
            return Transferring(node)
    who = "every follower" if successor is None else f"node {successor}"
    return Refused(RefusalCause.NOT_YET, f"{who} is down or far behind")


def add(raft: Raft, lead: Leadership, now: float, node: int, address: str) -> Done | Refused:
    """Add a node as a learner, or say why it cannot be added yet or at all."""
    try:
        address = str(Address.parse(address))
    except ValueError as error:
        return Refused(RefusalCause.BAD_MEMBER, str(error))
    members = raft.log.members
    addresses = dict(members.addresses)
    if node in members.everyone and addresses.get(node) == address:
        return _once_committed(raft)
    if node <= members.highest_id:
        message = f"a new member needs an id above {members.highest_id}: an id is never used twice"
        return Refused(RefusalCause.BAD_MEMBER, message)
    # The address of a member that is down is free: its machine may have been given a new disk.
    if any(at == address and lead.answers(other, now) for other, at in addresses.items()):
        return Refused(RefusalCause.BAD_MEMBER, f"another member has the address {address}")
    if len(members.everyone) >= MAX_MEMBERS:
        return Refused(RefusalCause.BAD_MEMBER, f"a shard has at most {MAX_MEMBERS} members")
    learners, addresses[node] = (*members.learners, node), address
    changed = replace(members, learners=learners, addresses=(*addresses.items(),), highest_id=node)
    raft.change_members(now, changed)
    return _COMMITTING


def remove(raft: Raft, lead: Leadership, now: float, node: int) -> Done | Refused:
    """Remove a member, unless too few voters would be left or up.

    A leader that is asked to remove itself hands over first.
    """
    members = raft.log.members
    if node not in members.everyone:
        was_member = node <= members.highest_id
        return (
            _once_committed(raft)
            if was_member
            else Refused(RefusalCause.BAD_MEMBER, f"there is no node {node}")
        )
    changed = replace(
        members,
        voters=_without(members.voters, node),
        learners=_without(members.learners, node),
        addresses=tuple(pair for pair in members.addresses if pair[0] != node),
    )
    if len(changed.voters) < MIN_VOTERS:
        return Refused(
            RefusalCause.BAD_MEMBER, f"a shard needs {MIN_VOTERS} voters; add another first"
        )
    if sum(lead.answers(voter, now) for voter in changed.voters) < changed.quorum:
        return Refused(RefusalCause.NOT_YET, f"without node {node}, no quorum would be up")
    if node == raft.me:
        if not raft.is_transferring:
            transfer(raft, lead, now, None)
        return Refused(RefusalCause.NOT_YET, f"node {node} has not handed over yet")
    raft.change_members(now, changed)
    return _COMMITTING


def promote_learners(raft: Raft, lead: Leadership, now: float) -> None:
    """Promote to voter one learner that has caught up, if there is one."""
    members = raft.log.members
    for node in members.learners:
        if lead.followers[node].fit_to_lead and lead.answers(node, now):
            voters = tuple(sorted((*members.voters, node)))
            changed = replace(members, voters=voters, learners=_without(members.learners, node))
            if raft.change_members(now, changed):
                return


def _once_committed(raft: Raft) -> Done | Refused:
    return Done() if raft.commit >= raft.log.members_index else _COMMITTING


def _without(nodes: tuple[int, ...], node: int) -> tuple[int, ...]:
    return tuple(other for other in nodes if other != node)
