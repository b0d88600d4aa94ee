import dataclasses
import runpy

import trionode.records


def test_an_earlier_releases_state_loads_where_dataclass_replaces_setstate(monkeypatch):
    """As on Python 3.11.2."""
    add_slots = dataclasses._add_slots

    def add_slots_and_replace(*args):
        record = add_slots(*args)
        record.__setstate__ = dataclasses._dataclass_setstate
        return record

    monkeypatch.setattr(dataclasses, "_add_slots", add_slots_and_replace)
    records = runpy.run_path(trionode.records.__file__)
    for name, state in ("ObjectInfo", ["id", "x", 1, "bytes", "00", "a", ("a",)]), ("Statistics", [0] * 10):
        loaded = object.__new__(records[name])
        loaded.__setstate__(state)
        assert loaded == records[name](*state)
