"""A user's drops. Whatever races with one, no copy may go that is needed."""

from unittest import mock

import trionode
from trionode.objects.registry import Registry
from trionode.wire.objects import public_id

from . import insides
from .runtime import PROCESS


class Drops:
    """Each copy is judged at the moment when it goes, since its caller may be cancelled or dead by then."""

    def __init__(self, sim):
        self._sim = sim
        self._ended_before = (
            None  # The processes that had ended by the first drop, and so vouched for nothing.
        )

    def observing(self):
        """It covers every node, even one that is still joining."""
        real = Registry.drop_copy

        def drop_copy(registry, record):
            id = record.descriptor.id
            had_copy = id in registry.store.copies
            was_kept = registry.keeps(id)
            real(registry, record)
            if had_copy and not PROCESS.get().crashed:
                self._sim.note(f"{registry.name} drops {public_id(id)}")
                self._check_enough_stay(registry.name, public_id(id), was_kept)
                self._sim.losses.on_dropped(registry.name, public_id(id))

        return mock.patch.object(Registry, "drop_copy", drop_copy)

    async def attempt(self, session, objs, nodes):
        """Returns False if it was refused."""
        if self._ended_before is None:
            self._ended_before = {life for life in self._sim.processes if life.ended.is_set()}
        self._sim.note(f"drop {objs} from {nodes}")
        try:
            await session.drop(objs, nodes)
        except trionode.ConfigError:
            return False
        return True

    def _check_enough_stay(self, node, id, was_kept):
        sim = self._sim
        needed = 1
        if was_kept and sim.calm:
            # A name that has just gone on one node may have been gone for the caller.
            needed = min(_copies_wanted(life, id) for life in sim.lives())
        keepers = [life.name for life in sim.losses.keepers(id)]
        if len(keepers) < needed and not self._may_have_lost_a_voucher(id):
            sim.fail(f"needed copy: {node} dropped {id}, which wants {needed}, and is left on {keepers}")

    def _may_have_lost_a_voucher(self, id):
        """A node may go, or lose its copy, just after it has vouched. One that is joining cannot be looked into."""
        sim = self._sim
        if sim.losses.expired or id in sim.losses.rotted or sim.joining():
            return True
        return any(life.over and life not in self._ended_before for life in sim.processes)


def _copies_wanted(life, id):
    versions = [version for _, version in insides.all_versions(life)]
    return max([version.copies for version in versions if public_id(version.descriptor.id) == id], default=1)
