"""A count of jobs, and of the resources that they need."""

from ...wire.work import Resources


class Load:
    def __init__(self, totals: Resources) -> None:
        self.count = 0
        self.committed = dict.fromkeys(totals, 0.0)

    def change(self, resources: Resources, sign: int) -> None:
        self.count += sign
        for resource, amount in resources.items():
            if amount:
                committed = self.committed[resource] + sign * amount
                # Rounded, or the errors of adding and taking away fractions would build up. That is slow.
                self.committed[resource] = committed if committed.is_integer() else round(committed, 9)
