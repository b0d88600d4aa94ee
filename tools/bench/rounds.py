"""Let the sides of a comparison take turns, so that the machine's moods fall on all alike."""

from collections import defaultdict
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TypeVar

from tools.bench.results import Row, Target

T = TypeVar("T")

# A side sets itself up, then yields one round's figures, by label, each time that it is asked.
# Its name starts with its system's: "ray", "bare copy", "trionode client".
Side = Generator[dict[str, float], None, None]


class Samples:
    def __init__(self) -> None:
        self.by_label: dict[str, dict[str, list[float]]] = defaultdict(dict)

    def add(self, side: str, figures: dict[str, float]) -> None:
        for label, figure in figures.items():
            self.by_label[label].setdefault(side, []).append(float(figure))

    def row(self, label: str, unit: str, *targets: Target, subject: str = "trionode", note: str = "") -> Row:
        """The row for ``subject``, beside the other systems and whatever its targets compare it with."""
        ours = {subject, *(target.baseline for target in targets)}
        sides = self.by_label[label].items()
        shown = {side: values for side, values in sides if side in ours or _system(side) != "trionode"}
        return Row(f"{label}, {note}" if note else label, unit, subject, shown, list(targets))


@dataclass(frozen=True)
class Run:
    """What the command line asked for."""

    systems: list[str]
    quick: bool
    rounds: int | None = None  # instead of the workload's own number

    def scale(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def take_turns(
        self, sides: Mapping[str, Side], rounds: int = 5, warmups: int = 2, slow: Mapping[str, int] = {}
    ) -> Samples:
        """Run each side in each round. ``slow`` gives some sides fewer rounds, and no warm-ups."""
        if self.quick or self.rounds:
            rounds = self.rounds or 1
            warmups = min(warmups, 1)
        chosen = {name: side for name, side in sides.items() if _system(name) in self.systems}
        samples = Samples()
        with ExitStack() as stack:
            for side in chosen.values():
                stack.enter_context(closing(side))
            for turn in range(-warmups, rounds):
                for name, side in chosen.items():
                    if name in slow and turn not in range(slow[name]):
                        continue
                    figures = next(side)
                    if turn >= 0:
                        samples.add(name, figures)
                    if turn + 1 == slow.get(name):
                        side.close()  # its idle processes would only disturb the others
        return samples


def _system(side: str) -> str:
    return side.split()[0]
