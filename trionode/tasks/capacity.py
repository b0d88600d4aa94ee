"""What a node with workers can be given. Owners and executors must agree on this."""

from ..wire.peer_messages import Member
from ..wire.work import Resources

# A function is sent once and then named by its digest. Past this many, a link or a worker forgets them all.
DEFINED_FUNCTIONS = 1024

ROUNDING = 1e-9  # Resources come in fractions, and ten times 0.1 must fit in 1.


def total_resources(member: Member) -> Resources:
    return {"cpu": member.workers, **member.resources}


def why_unable(member: Member, resources: Resources, python: str) -> str | None:
    """Why this node can never run such a task, as the rest of a sentence about it. None if it can."""
    if not member.workers:
        return "has no workers"
    if member.python != python:
        return f"runs Python {member.python}, not {python}"
    totals = total_resources(member)
    for resource, amount in resources.items():
        total = totals.get(resource, 0)
        if amount > total:
            reason = f"has {resource}={total:g}, not {amount:g}"
            alike = [name for name in totals if name != resource and name.lower() == resource.lower()]
            return f"{reason} (did you mean {alike[0]!r}?)" if alike else reason
    return None


def could_ever_fit(resources: Resources, totals: Resources) -> bool:
    return all(amount <= totals.get(resource, 0) for resource, amount in resources.items())


def fits(resources: Resources, room: Resources) -> bool:
    for resource, amount in resources.items():
        left = room.get(resource, 0)
        if amount and (not left or amount > left + ROUNDING):
            return False
    return True
