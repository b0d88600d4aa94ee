from dataclasses import replace

from msgspec.structs import replace as with_fields

from trionode.testing import open_cluster
from trionode.web.picture import HISTORY_S, Painter


async def test_rates_survive_a_restart_and_history_is_bounded():
    async with open_cluster(2) as (node, _):
        status, painter = await node._inspector.status(), Painter()

    def paint(now, sent):
        counts = replace(status.statistics, bytes_sent_from_disk=sent)
        return painter.paint(now, [with_fields(status, statistics=counts)])

    rates = [paint(now, sent)["nodes"][0]["sending"] for now, sent in [(0, 500), (2, 700), (3, 10), (4, 60)]]
    assert rates == [0, 100, 0, 50]
    picture = paint(3.5 + HISTORY_S, 60)
    assert picture["history"] == [(HISTORY_S - 0.5, 0, 50), (0, 0, 0)]
    assert [node["state"] for node in picture["nodes"]] == ["alive", "slow"]
