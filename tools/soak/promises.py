"""What the cluster has acknowledged since the last rest, and so must still have at the next."""

from collections import defaultdict

KEEP = 3  # How many versions a name with a history keeps.


class Promises:
    """Each name has one writer at a time. A value is known by its seed."""

    def __init__(self):
        # The seed that was last acknowledged, then those of calls that may have happened. None is for a delete.
        self.possible = defaultdict(lambda: [None])
        # For a name with a history: the seeds of its last changes, the newest first. None is for one that failed.
        self.recent = defaultdict(list)

    def check(self, seeds):
        """``seeds`` has that of each listed name. After a partition, the right one may be listed as a conflict."""
        for name, possible in self.possible.items():
            conflicts = [seed for label, seed in seeds.items() if label.startswith(f"{name}.conflict-")]
            found = {seeds.get(name), *conflicts}
            assert found & set(possible), f"{name} is {found}, and should be one of {possible}"
