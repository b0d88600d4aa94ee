"""Turns a pipeline into stages. Beam's own optimiser lifts, expands and fuses; this chooses the routes."""

import copy
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Any

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_fn_api_pb2, beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import translations
from apache_beam.runners.portability.fn_api_runner.translations import only_element
from apache_beam.runners.worker.bundle_processor import DATA_INPUT_URN, DATA_OUTPUT_URN

from .stages import READ_URN, WRITE_URN, Edge, Route, Stage

_RESHUFFLE = common_urns.composites.RESHUFFLE.urn
_SPLITTABLE = common_urns.sdf_components.PROCESS_SIZED_ELEMENTS_AND_RESTRICTIONS.urn
_SIDE_ROUTES = {
    common_urns.side_inputs.ITERABLE.urn: Route.ITERABLE,
    common_urns.side_inputs.MULTIMAP.urn: Route.MULTIMAP,
}


def make_plan(pipeline: Any) -> list[Stage]:
    """Each stage comes after those that it reads from."""
    context, fused = translations.create_and_optimize_stages(
        copy.deepcopy(pipeline),
        phases=[
            translations.annotate_downstream_side_inputs,
            translations.pack_combiners,
            translations.lift_combiners,
            _expand_reshuffles,
            translations.expand_sdf,
            translations.expand_gbk,
            translations.sink_flattens,
            translations.annotate_stateful_dofns_as_roots,
            translations.greedily_fuse,
            translations.read_to_impulse,
            translations.impulse_to_input,
        ],
        known_runner_urns=frozenset(
            [common_urns.primitives.FLATTEN.urn, common_urns.primitives.GROUP_BY_KEY.urn, _RESHUFFLE]
        ),
    )
    fused.sort(key=lambda stage: stage.name)
    # For each buffer, the stages that write it, and the PCollection that each writes.
    writers: dict[str, list[tuple[Any, str]]] = defaultdict(list)
    for stage in fused:
        for write in _transforms_with(stage, DATA_OUTPUT_URN):
            writers[write.spec.payload.decode()].append((stage, only_element(write.inputs.values())))

    sources = {stage: _source(stage, writers) for stage in fused}
    sides = {stage: dict(_sides(stage)) for stage in fused}
    # For each buffer, the edges that read it, in order.
    edges: dict[str, dict[Edge, None]] = defaultdict(dict)
    order: TopologicalSorter[Any] = TopologicalSorter()
    for stage in fused:
        order.add(stage)
        for edge in filter(None, [sources[stage], *sides[stage].values()]):
            edges[edge.buffer][edge] = None
            order.add(stage, *(writer for writer, _ in writers[edge.buffer]))

    return [
        _describe(stage, context.components, sources[stage], sides[stage], edges)
        for stage in order.static_order()
    ]


def _expand_reshuffles(stages: Iterable[Any], context: Any) -> Iterator[Any]:
    """Beam would group by random keys. Dealing is cheaper, and gives the same blocks if it has to run again."""
    # None is left after this. Were it still known, Beam would put one inside each splittable DoFn, and give it the
    # DoFn's side inputs too. Instead Beam just ends the stage there, and `_source` deals the restrictions.
    context.known_runner_urns -= {_RESHUFFLE}
    for stage in stages:
        transform = only_element(stage.transforms)
        if transform.spec.urn != _RESHUFFLE:
            yield stage
            continue
        name = transform.unique_name
        buffer = translations.create_buffer_id(stage.name, kind="deal")
        write = beam_runner_api_pb2.PTransform(
            unique_name=f"{name}/Write",
            inputs=transform.inputs,
            spec=beam_runner_api_pb2.FunctionSpec(urn=DATA_OUTPUT_URN, payload=buffer),
        )
        read = beam_runner_api_pb2.PTransform(
            unique_name=f"{name}/Read",
            outputs=transform.outputs,
            spec=beam_runner_api_pb2.FunctionSpec(urn=DATA_INPUT_URN, payload=buffer),
        )
        writing = translations.Stage(write.unique_name, [write], frozenset(), stage.must_follow)
        yield writing
        yield translations.Stage(
            read.unique_name, [read], stage.downstream_side_inputs, stage.must_follow | {writing}
        )


def _transforms_with(stage: Any, *urns: str) -> list[Any]:
    return [transform for transform in stage.transforms if transform.spec.urn in urns]


def _source(stage: Any, writers: dict[str, list[tuple[Any, str]]]) -> Edge | None:
    """The edge that a stage reads, or None for an Impulse."""
    reads = _transforms_with(stage, DATA_INPUT_URN)
    if not reads:
        # This is a Flatten of nothing. Nobody writes this edge, so no bundle runs.
        return Edge("", Route.FORWARD, "")
    read = only_element(reads)
    if read.spec.payload == translations.IMPULSE_BUFFER:
        return None
    buffer = read.spec.payload.decode()
    kind, _ = translations.split_buffer_id(read.spec.payload)
    if kind != "materialize":
        _, written = only_element(writers[buffer])
        return Edge(buffer, Route.GROUP if kind == "group" else Route.DEAL, written)
    if stage.is_stateful():
        route = Route.KEY
    elif _transforms_with(stage, _SPLITTABLE):
        route = Route.DEAL
    else:
        route = Route.FORWARD
    return Edge(buffer, route, only_element(read.outputs.values()))


def _sides(stage: Any) -> Iterator[tuple[tuple[str, str], Edge]]:
    for transform in _transforms_with(stage, *translations.PAR_DO_URNS):
        payload = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload)
        for tag, side in sorted(payload.side_inputs.items()):
            pcollection = transform.inputs[tag]
            buffer = translations.create_buffer_id(pcollection).decode()
            yield (
                (transform.unique_name, tag),
                Edge(buffer, _SIDE_ROUTES[side.access_pattern.urn], pcollection),
            )


def _describe(
    stage: Any,
    components: Any,
    source: Edge | None,
    sides: dict[tuple[str, str], Edge],
    edges: dict[str, dict[Edge, None]],
) -> Stage:
    descriptor = beam_fn_api_pb2.ProcessBundleDescriptor(
        coders=components.coders,
        windowing_strategies=components.windowing_strategies,
        environments=components.environments,
    )

    def add(transform: Any, name: str, spec: Any) -> None:
        added = descriptor.transforms[name]
        added.CopyFrom(transform)
        added.unique_name = name
        added.spec.CopyFrom(spec)

    sinks = {}
    for transform in stage.transforms:
        name = transform.unique_name
        if transform.spec.urn == DATA_INPUT_URN:
            add(transform, name, beam_runner_api_pb2.FunctionSpec(urn=READ_URN, payload=pickle.dumps(source)))
        elif transform.spec.urn == DATA_OUTPUT_URN:
            # Readers that want the same rows by different routes each get their own blocks.
            for edge in edges[transform.spec.payload.decode()]:
                sink = f"{name}/{edge.route.name.title()}"
                sinks[sink] = edge
                add(
                    transform,
                    sink,
                    beam_runner_api_pb2.FunctionSpec(urn=WRITE_URN, payload=pickle.dumps(edge)),
                )
        else:
            add(transform, name, transform.spec)
    used = [edge.pcollection for edge in [source, *sinks.values()] if edge and edge.pcollection]
    for transform in stage.transforms:
        used += [*transform.inputs.values(), *transform.outputs.values()]
    for id in used:
        descriptor.pcollections[id].CopyFrom(components.pcollections[id])
    # Beam takes every input of a splittable DoFn for a main one, and would feed it the rows of a side input that
    # also flow through this stage. Nothing flows in a PCollection of another name.
    for (name, tag), edge in sides.items():
        alias = f"{edge.pcollection}/Side"
        descriptor.pcollections[alias].CopyFrom(components.pcollections[edge.pcollection])
        descriptor.transforms[name].inputs[tag] = alias
    return Stage(stage.name, descriptor.SerializeToString(), source, sides, sinks)
