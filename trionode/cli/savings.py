"""What ``put``, ``push`` and ``get`` say of the bytes that crossed, if patches saved any."""

from collections import defaultdict

from ..wire.status import Receipts
from ..wording import format_size
from .output import size_and_speed


def sent_json(receipts: Receipts) -> dict[str, dict[str, int]]:
    """The keys to add to a command's result."""
    sent = _sent_bytes(receipts)
    return {"sent": sent} if sent else {}


def size_and_sent(size: int, seconds: float, receipts: Receipts) -> str:
    """With patches there is no speed, since the size over the time would not be that of any link."""
    sent = _sent_bytes(receipts)
    if not sent:
        return size_and_speed(size, seconds)
    return f"{format_size(size)}, {_sent_text(sent)}, in {seconds:.2f} s"


def _sent_bytes(receipts: Receipts) -> dict[str, int]:
    """What was sent to each node that lacked something. Empty if patches saved nothing."""
    if not any(receipt.saved_bytes for receipt in receipts.values()):
        return {}
    return {
        node: receipt.received_bytes
        for node, receipt in sorted(receipts.items())
        if receipt.received_bytes or receipt.saved_bytes
    }


def _sent_text(sent: dict[str, int]) -> str:
    nodes_by_amount = defaultdict[str, list[str]](list)
    for node in sorted(sent, key=sent.__getitem__):
        nodes_by_amount[format_size(sent[node])].append(node)
    parts = []
    for amount, nodes in nodes_by_amount.items():
        if len(sent) == 1:
            parts.append(f"{amount} sent")
        elif len(nodes) == 1:
            parts.append(f"{amount} sent to {nodes[0]}")
        else:
            parts.append(f"{amount} sent to each of {', '.join(nodes[:-1])} and {nodes[-1]}")
    return ", ".join(parts)
