"""Bugs to plant, each with the complaint that it must draw."""

import contextlib
import math

from msgspec.structs import replace

from trionode import StoreFullError
from trionode.host.clients import ClientTable
from trionode.mesh import membership
from trionode.mesh.forgetting import Forgetting
from trionode.mesh.liveness import Liveness
from trionode.mesh.peer import Peer
from trionode.names import service as name_service
from trionode.names import table as name_table
from trionode.names.change import NameChange
from trionode.names.claims import Claims
from trionode.names.publish import Publisher
from trionode.objects import keeper_choice
from trionode.objects.holds import Holds
from trionode.objects.inboxes import Inboxes
from trionode.objects.keep import Keeper
from trionode.patches.bases import Bases
from trionode.store.copy import Copy
from trionode.store.disk.calls import DiskCalls
from trionode.store.disk.rows import VersionRow
from trionode.store.memory.segment import Lease
from trionode.transfer.sender import Sender
from trionode.upkeep.giving_up import GivingUp
from trionode.upkeep.repair import Repair
from trionode.wire import frames
from trionode.wire.objects import Stamp
from trionode.wire.peer_messages import Claimed, Locate, Names

from .disk import Disk

BUGS = {}


def bug(owner, attribute, *complaints, calls, faults="", first_seed=0):
    """The function takes the real attribute, and gives what replaces it. ``calls`` and ``faults`` provoke it.

    ``first_seed`` saves time, for a bug that few seeds show.
    """
    scenario = {"calls": calls.split(), "faults": faults.split()}

    def register(make):
        replacement = make(getattr(owner, attribute))
        BUGS[make.__name__] = owner, attribute, replacement, complaints, scenario, first_seed

    return register


@bug(frames, "verify", "wrong bytes", calls="put_named crowd", faults="flip")
def chunks_are_not_verified(real):
    return lambda header, body: header.kind == frames.CHUNK or real(header, body)


@bug(Copy, "take_lease", "wrong bytes", calls="put_named get_named crowd")
def a_view_does_not_pin_its_memory(real):
    return lambda copy: Lease(copy.extent.segment, copy.extent.offset, copy.extent.size, None)


@bug(Holds, "_on_locate", "early free", calls="put_named lookup delete")
def holds_are_acknowledged_and_ignored(real):
    return lambda self, peer, message: real(self, peer, Locate(message.ids, False))


@bug(Holds, "_on_have", "leak", calls="put broadcast release", faults="reset")
def a_release_that_was_lost_is_not_repeated(real):
    return lambda self, peer, message: None


@bug(Sender, "on_unlinked", "leak", calls="put broadcast release", faults="reset")
def a_lost_link_leaves_its_sends_pinned(real):
    return lambda self, peer: self._destinations.pop(peer)


@bug(Peer, "down", "hang", calls="put_named push", faults="loss")
def calls_wait_for_a_dead_peer(real):
    return property(lambda self: False)


@bug(Claims, "_on_claim", "two winners", calls="race")
def claims_do_not_take_turns(real):
    return lambda self, peer, message: Claimed(Names([], {}), Stamp(peer.member.incarnation, 1))


@bug(name_table, "merge", "names disagree", "stale name", calls="put_named delete")
def a_merge_ignores_deletes(real):
    return lambda ours, theirs: real(ours, theirs) if theirs.versions else ours


@bug(Inboxes, "_on_deliver", "inbox order", calls="deliver", faults="flaky")
def a_repeated_delivery_is_not_recognised(real):
    return lambda self, peer, message: self.forget_sender(peer) or real(self, peer, message)


@bug(Repair, "_is_our_concern", "too few copies", calls="put_named", faults="crash")
def lost_copies_are_not_replaced(real):
    return lambda self, id, copies: False


@bug(Disk, "sync", "damage", "lost object", calls="put_named", faults="blackout")
def files_are_not_synced(real):
    return lambda self, file: None


@bug(Publisher, "_secure", "unsafe name", "unrecorded", calls="publish put_named", faults="fill_disk")
def a_name_moves_before_its_object_is_saved(real):
    async def secure(self, record, name):
        with contextlib.suppress(StoreFullError):
            await real(self, record, name)
        return []

    return secure


@bug(
    NameChange,
    "require_recorded",
    "unrecorded",
    "came back",
    calls="put_named delete",
    faults="protect_disk",
    first_seed=23,
)
def a_delete_that_no_disk_took_is_acknowledged(real):
    return lambda self: None


@bug(DiskCalls, "__init__", "silent stall", "hang", calls="put_named", faults="stick_disk")
def calls_wait_for_a_stuck_disk(real):
    return lambda self, run_disk, timeout_s: real(self, run_disk, math.inf)


@bug(Keeper, "_check_accepting", "lost by a drain", calls="put_named", faults="drain script", first_seed=88)
def a_draining_node_takes_what_another_hands_over(real):
    return lambda self: None


@bug(keeper_choice, "rank", "poor keeper", calls="put_named", faults="rolling_restart script")
def a_script_is_as_good_a_keeper_as_a_disk(real):
    return lambda member: keeper_choice.Rank.SERVER


@bug(Repair, "_is_surplus", "too many copies", calls="put_named", faults="drain")
def a_stand_in_stays_for_good(real):
    return lambda self, id, copies, others: False


@bug(membership, "_is_same_node", "two clusters", calls="put_named", faults="strangers")
def whoever_has_an_old_port_is_a_peer(real):
    return lambda known, member: True


@bug(Liveness, "mark_refused", "early free", calls="put_named lookup", faults="reject")
def a_firewall_ends_a_peers_holds(real):
    return Liveness.mark_exited


@bug(ClientTable, "tick", "dead client", calls="put", faults="vanishing_client")
def a_vanished_client_keeps_its_refs(real):
    return lambda self: None


@bug(Liveness, "forget", "not forgotten", calls="put_named", faults="script")
def scripts_that_left_stay_in_the_table(real):
    return lambda self, peer: None


@bug(Inboxes, "forget_serial", "not forgotten", calls="reply")
def a_closed_inbox_is_remembered(real):
    return lambda self, sender, message: None


@bug(Claims, "_arbiter", "long vector", calls="put_named", faults="cron")
def each_script_stamps_its_own_version(real):
    return lambda self, name: self._cluster.me


@bug(Bases, "on_name_changed", "leak", calls="revise" + 7 * " ls")
def a_deleted_name_keeps_its_patches(real):
    return lambda self, name, old, new: new and real(self, name, old, new)


@bug(VersionRow, "load", "bad history", "lost version", calls="keep" + 5 * " ls", faults="blackout")
def a_restart_forgets_the_earlier_versions(real):
    return lambda row: replace(real(row), earlier=())


@bug(
    name_service,
    "kept_versions",
    "too few copies",
    "lost by a drain",
    calls="keep" + 5 * " ls",
    faults="drain loss",
)
def only_the_current_version_is_repaired_and_handed_over(real):
    return lambda current: (current,)


@bug(GivingUp, "_may_go", "needed copy", calls="put_named race_to_drop")
def a_copy_goes_whether_or_not_others_vouch(real):
    return lambda self, id, needed, vouched: True


@bug(Forgetting, "_forget_those_down", "not forgotten", calls="ls", faults="forget")
def a_forgotten_server_stays_in_the_table(real):
    return lambda self: None


@bug(Forgetting, "on_linked", "still forgotten", calls="ls", faults="forget")
def a_server_that_comes_back_is_not_told_that_it_was_forgotten(real):
    return lambda self, peer: None
