"""What the runner cannot do, said before anything runs."""

import logging
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_runner_api_pb2

from ... import ConfigError

_log = logging.getLogger("trionode")

_BATCH_ONLY = "TrionodeRunner runs batch pipelines only, since a stage starts when the one before has ended"
_STREAMS = common_urns.primitives.TEST_STREAM.urn, common_urns.composites.PUBSUB_READ.urn
_REQUIREMENTS = (
    common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn,
    common_urns.requirements.REQUIRES_BUNDLE_FINALIZATION.urn,
    common_urns.requirements.REQUIRES_SPLITTABLE_DOFN.urn,
)


def check_streaming(options: PipelineOptions) -> None:
    if options.view_as(StandardOptions).streaming:
        raise ConfigError(f"{_BATCH_ONLY}: drop --streaming, or use a streaming runner")


def check_pipeline(pipeline: Any) -> None:
    parts = pipeline.components
    foreign = {id for id, found in parts.environments.items() if found.urn != python_urns.EMBEDDED_PYTHON}
    for transform in sorted(parts.transforms.values(), key=lambda transform: transform.unique_name):
        if transform.spec.urn in _STREAMS:
            raise ConfigError(f"{transform.unique_name!r} is a streaming source, and {_BATCH_ONLY}")
        if transform.environment_id in foreign:
            raise ConfigError(
                f"{transform.unique_name!r} is a cross-language transform, which needs an environment of its "
                "own, and TrionodeRunner's workers run only their own Python: use a Python transform instead"
            )
    for requirement in pipeline.requirements:
        if requirement not in _REQUIREMENTS:
            raise ConfigError(f"the pipeline requires {requirement}, which TrionodeRunner does not offer")
    # Beam also calls unbounded what does end, such as a PeriodicImpulse with a stop, so this is no refusal.
    if any(
        found.is_bounded == beam_runner_api_pb2.IsBounded.UNBOUNDED for found in parts.pcollections.values()
    ):
        _log.warning("the pipeline has an unbounded source, which has to end by itself: %s", _BATCH_ONLY)
