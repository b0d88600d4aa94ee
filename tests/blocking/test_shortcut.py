"""Small calls of a blocking client that skip its event loop."""

import gc
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from tests.support import SECRET
from tests.support.processes import node_process
from tests.support.waiting import eventually_blocking
from trionode import ClosedError, ObjectNotFoundError, blocking
from trionode.client.shortcut import Shortcut
from trionode.host.interface import DIALECT
from trionode.net.link import Link
from trionode.wire import client_messages as ask
from trionode.wire.messages import encode


def opened(client):
    client.put(0)
    eventually_blocking(lambda: client._portal.session._host._shortcut)
    return client


@pytest.fixture
def node():
    with blocking.open_node(memory="1MiB") as node:
        yield node


@pytest.fixture
def client(node):
    with blocking.connect(node.address) as client:
        yield opened(client)


def test_small_calls_need_no_event_loop(node, client, monkeypatch):
    node.put("theirs", name="name")
    monkeypatch.setattr("trionode.client.shortcut.PATIENCE_S", 60)
    with monkeypatch.context() as patch:
        patch.setattr(client._portal, "run", None)
        ref = client.put("ours")
        assert (client.get(ref), client.get("name")) == ("ours", "theirs")
    assert node.get(ref) == "ours"
    ref.release()
    eventually_blocking(lambda: node.statistics().objects == 1)


def test_what_the_host_cannot_answer_at_once_goes_the_usual_way(node, client):
    values = [bytes([number]) * 65_000 for number in range(40)] + [bytes(200_000)]
    for number, value in enumerate(values):
        client.publish(client.put(value), str(number))
    assert node.statistics().disk_used
    assert [client.get(str(number)) for number in range(len(values))] == values
    with pytest.raises(ObjectNotFoundError):
        client.get("nothing")
    node.drain()
    with pytest.raises(ClosedError, match="draining"):
        client.put(1)


def test_threads_never_get_each_others_answers(node, client):
    for number in range(8):
        node.put(number, name=str(number))
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda number: {client.get(str(number)) for _ in range(300)}, range(8))
        assert list(seen) == [{number} for number in range(8)]


def test_it_ends_with_its_session(client):
    client.close()
    with pytest.raises(ClosedError):
        client.put(1)
    assert client._portal.session._host._shortcut._socket.fileno() < 0


async def test_a_frozen_host_cannot_outlast_the_time_limit_or_keep_what_it_answers_late():
    def use(host):
        with blocking.connect(host.address) as client:
            client.put("value", name="name")
            opened(client)
            host.freeze()
            with pytest.raises(TimeoutError):
                for _ in range(10_000):  # a signal takes a moment to arrive
                    client.put("late", timeout=0.5)
            host.thaw()
            eventually_blocking(lambda: client.statistics().objects == 1)
            assert client.get("name") == "value"

    async with node_process() as host:
        await trio.to_thread.run_sync(use, host)


def test_an_answer_to_another_question_is_never_used():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.send(encode(-2, ask.Refs([bytes(16)])))
        assert Shortcut(ours, DIALECT, pytest.fail).call(ask.PutSmall([])) is None
        assert ours.fileno() < 0


@pytest.mark.parametrize("step", ["send", "peek", "take"])
def test_ctrl_c_after_any_system_call_leaves_it_working(step):
    class Interrupted(socket.socket):
        steps_left = frozenset([step])

        def send(self, data):
            self.after("send", super().send(data))
            return len(data)

        def recv_into(self, buffer, size=0, flags=0):
            return self.after("peek" if flags else "take", super().recv_into(buffer, size, flags))

        def after(self, done, result):
            if done == "send":
                asked.append(None)
                theirs.send(encode(-len(asked), ask.Handle(len(asked))))
            if done in self.steps_left:
                self.steps_left = ()
                raise KeyboardInterrupt
            return result

    asked = []
    unwanted = []
    ours, theirs = socket.socketpair()
    with Interrupted(fileno=ours.detach()) as ours, theirs:
        ours.setblocking(False)
        shortcut = Shortcut(ours, DIALECT, unwanted.append)
        with pytest.raises(KeyboardInterrupt):
            shortcut.call(ask.PutSmall([]))
        assert shortcut.call(ask.PutSmall([])) == ask.Handle(2)
        assert unwanted == ([] if step == "take" else [ask.Handle(1)])


def test_a_client_that_has_left_leaves_no_link_in_its_host():
    def count_links():
        gc.collect()
        return sum(type(one) is Link for one in gc.get_objects())

    with blocking.open_node(secret=SECRET) as host:
        before = count_links()
        for _ in range(3):
            with blocking.connect(host.address, secret=SECRET) as client:
                opened(client)
        del client
        eventually_blocking(lambda: count_links() <= before)
