import trio
import trio.testing

from trionode.net.vigil import Vigil


async def test_it_polls_only_for_a_run_of_round_trips_and_then_stops(nursery, mock_clock):
    vigil = Vigil()
    for _ in range(3):
        vigil.keep(nursery)
        assert not nursery.child_tasks
        mock_clock.jump(0.01)
    for _ in range(3):
        vigil.keep(nursery)
    assert len(nursery.child_tasks) == 1
    await trio.testing.wait_all_tasks_blocked()
    assert not nursery.child_tasks


async def test_each_poll_offers_the_core_to_other_processes(nursery, mock_clock, monkeypatch):
    offers = []
    monkeypatch.setattr("trionode.net.vigil._yield_core", lambda: offers.append(None))
    vigil = Vigil()
    vigil.keep(nursery)
    vigil.keep(nursery)
    await trio.testing.wait_all_tasks_blocked()
    assert len(offers) > 1
