"""Waiting for news of one key among many, at no cost for the keys that nobody waits on."""

import trio


class Signals:
    def __init__(self) -> None:
        self._lots: dict[str, trio.lowlevel.ParkingLot] = {}

    def __len__(self) -> int:
        return len(self._lots)

    async def wait(self, key: str) -> None:
        lot = self._lots.setdefault(key, trio.lowlevel.ParkingLot())
        try:
            await lot.park()
        finally:
            if not lot and self._lots.get(key) is lot:
                del self._lots[key]

    def notify(self, key: str) -> None:
        if lot := self._lots.pop(key, None):
            lot.unpark_all()
