"""Adds up the metrics of bundles. Beam's own ``consolidate`` knows only counters and distributions."""

from collections.abc import Callable, Iterable
from typing import Any

from apache_beam.coders import IterableCoder, StrUtf8Coder
from apache_beam.metrics import monitoring_infos as infos
from apache_beam.portability.api import metrics_pb2


def _strings(*both: Any) -> Any:
    return IterableCoder(StrUtf8Coder()).encode(
        sorted(set().union(*map(infos.extract_string_set_value, both)))
    )


def _tries(a: Any, b: Any) -> Any:
    merged = infos.extract_bounded_trie_value(a).combine(infos.extract_bounded_trie_value(b))
    return merged.to_proto().SerializeToString(deterministic=True)


_MERGERS: dict[str, Callable[[Any, Any], Any]] = {
    infos.SUM_INT64_TYPE: lambda a, b: infos.sum_payload_combiner(a.payload, b.payload),
    infos.DISTRIBUTION_INT64_TYPE: lambda a, b: infos.distribution_payload_combiner(a.payload, b.payload),
    infos.LATEST_INT64_TYPE: lambda a, b: max(b, a, key=lambda x: infos.extract_gauge_value(x)[0]).payload,
    infos.STRING_SET_TYPE: _strings,
    infos.BOUNDED_TRIE_TYPE: _tries,
}
_SETS = infos.STRING_SET_TYPE, infos.BOUNDED_TRIE_TYPE


class Tally:
    def __init__(self) -> None:
        self._infos: dict[object, Any] = {}

    def add(self, more: Iterable[Any]) -> None:
        for info in more:
            if (old := self._infos.get(key := infos.to_key(info))) and info.type in _MERGERS:
                info.payload = _MERGERS[info.type](old, info)
            self._infos[key] = info

    def add_report(self, report: Iterable[bytes]) -> None:
        self.add(map(metrics_pb2.MonitoringInfo.FromString, report))

    def infos(self) -> list[Any]:
        return list(self._infos.values())

    def reports(self) -> tuple[list[bytes], list[bytes]]:
        """What a second run of the same bundle would repeat byte for byte, and what depends on the clock."""
        counts, timings = list[bytes](), list[bytes]()
        for info in self._infos.values():
            info.ClearField("start_time")
            if info.type in _SETS:
                info.payload = _MERGERS[info.type](info, info)  # puts the members in order
            counted = infos.is_user_monitoring_info(info) or info.urn == infos.ELEMENT_COUNT_URN
            report = counts if counted and not infos.is_gauge(info) else timings
            report.append(info.SerializeToString(deterministic=True))
        return sorted(counts), timings
