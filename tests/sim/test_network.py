"""The simulated network shares its links as TCP would. All times here are the virtual clock's."""

from random import Random

import pytest
import trio

from tests.sim.network import Network, Stream

MB = 1_000_000


def make_network(**rates):
    network = Network(delay_s=0, rate=MB, buffer_bytes=100 * MB, unsent_bytes=10_000)
    network.rates.update(rates)
    return network


async def arrival_times(network, *transfers):
    """Starts each (source, target, size) at once, on a connection of its own."""
    times = [None] * len(transfers)

    async def receive(index, stream, size):
        buffer = bytearray(size)
        while size:
            size -= await stream.receive_into(buffer)
        times[index] = trio.current_time()

    async with trio.open_nursery() as nursery:
        for index, (source, target, size) in enumerate(transfers):
            near, far = Stream.pair(network, source, target)
            nursery.start_soon(near.send_buffers, [bytes(size)])
            nursery.start_soon(receive, index, far, size)
    return times


@pytest.mark.parametrize(
    ("transfers", "expected"),
    [
        pytest.param([("a", "b", MB), ("a", "c", MB)], [2, 2], id="an uplink"),
        pytest.param([("a", "c", MB), ("b", "c", 2 * MB)], [2, 3], id="a downlink"),
        pytest.param([("a", "b", MB), ("b", "a", MB)], [1, 1], id="the two directions are apart"),
        pytest.param([("a", "slow", MB), ("a", "b", 900_000)], [10, 1], id="a slow receiver"),
        pytest.param(
            [("a", "slow", MB), ("a", "b", 900_000), ("c", "b", MB)], [10, 1.8, 1.9], id="a second bottleneck"
        ),
    ],
)
async def test_links_are_shared_fairly(transfers, expected, autojump_clock):
    assert await arrival_times(make_network(slow=MB / 10), *transfers) == pytest.approx(expected, rel=0.01)


async def test_rates_in_a_swarm_are_max_min_fair(autojump_clock):
    rng = Random(0)
    network = make_network(**{str(host): rng.choice([0.1, 1, 1, 2.5]) * MB for host in range(20)})
    flows = []
    for _ in range(80):
        near, _ = Stream.pair(network, *rng.sample(sorted(network.rates), 2))
        near.send_nowait(bytes(rng.randrange(2000, 200_000)))
        flows.append(near._out._flow)

    def load(link):
        return sum(flow.rate for flow in link.flows) / link.rate

    def holds_back(link, flow):
        return load(link) > 0.99 and flow.rate > 0.99 * max(other.rate for other in link.flows)

    while flows:
        for flow in flows:
            assert max(load(flow.up), load(flow.down)) < 1.01
            assert holds_back(flow.up, flow) or holds_back(flow.down, flow)
        await trio.sleep(0.05)
        flows = [flow for flow in flows if flow.segments]


async def test_a_message_waits_behind_a_chunk_of_its_own_connection_only(autojump_clock):
    network = make_network()
    near, far = Stream.pair(network, "a", "b")
    near.send_nowait(bytes(9000))
    near.send_nowait(b"message")
    assert await arrival_times(network, ("a", "b", 100)) == pytest.approx([0.0001])
    buffer = bytearray(10_000)
    assert await far.receive_into(buffer) == 9000
    assert buffer[: await far.receive_into(buffer)] == b"message"
    assert trio.current_time() == pytest.approx(0.009107)  # the other connection's packet took link time too
