"""What the layers above note about a copy, and need to know again after a restart."""


class Marks:
    """Sets of object ids. They are dicts so that their order, and with it a simulation, can be repeated.

    A mark reaches the disk with its copy's next row. ``DiskWriter.record_again`` asks for one.
    """

    def __init__(self) -> None:
        # A drain or a repair made these copies, so each is dropped once enough other nodes keep the object.
        self.stand_ins: dict[bytes, None] = {}
        # These were saved for a name that has not arrived yet, so a restart must not drop them as unnamed.
        self.awaiting_name: dict[bytes, None] = {}
        # Each of these is the earlier version of this name that patches may start from.
        self.base_of: dict[bytes, str] = {}

    def remove(self, id: bytes) -> None:
        """Nothing keeps the copy any more. It may still be a base."""
        self.stand_ins.pop(id, None)
        self.awaiting_name.pop(id, None)
