"""The runner: reads the options, finds a cluster, and starts the pipeline on it."""

import os
from argparse import ArgumentParser
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from ... import ConfigError
from .._cluster import chosen_address
from .._sessions import workers_by_node
from .plan import make_plan
from .refusals import check_pipeline, check_streaming
from .result import TrionodePipelineResult
from .runs import describe_run
from .sessions import SessionLease

# More partitions even out unequal bundles, but the number of a shuffle's blocks grows with their square.
_PARTITIONS_PER_WORKER = 4


class TrionodeOptions(PipelineOptions):  # type: ignore[misc]
    @classmethod
    def _add_argparse_args(cls, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--trionode_node",
            help="The address of a node. Default: $TRIONODE_NODE, or else a new node with a worker a core.",
        )
        parser.add_argument(
            "--trionode_partitions",
            type=int,
            help=f"How many bundles follow a shuffle. Default: {_PARTITIONS_PER_WORKER} for each worker.",
        )
        parser.add_argument(
            "--trionode_code",
            action="append",
            help="A package, by import name, or a folder to send to the workers. Repeat it, or use commas, for more.",
        )


class TrionodeRunner(PipelineRunner):  # type: ignore[misc]
    """Runs each bundle as a task. PCollections stay in the cluster, and the driver holds only their refs."""

    def default_environment(self, options: PipelineOptions) -> Any:
        return EmbeddedPythonEnvironment.default()

    def run_pipeline(self, pipeline: Any, options: PipelineOptions) -> Any:
        # This comes first, or Beam would find something more obscure to say of such a pipeline.
        check_streaming(options)
        return super().run_pipeline(pipeline, options)

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> TrionodePipelineResult:
        ours = options.view_as(TrionodeOptions)
        partitions = ours.trionode_partitions
        if partitions is not None and (type(partitions) is not int or partitions < 1):
            raise ConfigError(f"--trionode_partitions is a whole number from 1 up, not {partitions!r}")
        check_streaming(options)
        check_pipeline(pipeline)
        stages = make_plan(pipeline)
        run = describe_run(options)
        lease = SessionLease(chosen_address(ours.trionode_node), _code(ours.trionode_code))
        try:
            workers = sum(workers_by_node(lease.session).values())
            if not workers:
                raise ConfigError("the cluster has no workers: start a node with `trionode run --workers N`")
            if partitions is None:
                partitions = _PARTITIONS_PER_WORKER * workers
            return TrionodePipelineResult(lease, run, stages, partitions, workers)
        except BaseException:
            lease.end(reusable=False)
            raise


def _code(given: Any) -> list[Any]:
    """The flag gives a list. ``PipelineOptions(trionode_code=...)`` gives whatever it was passed."""
    entries: list[Any] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        if isinstance(entry, str) and not os.path.isdir(entry):
            entries += entry.split(",")
        elif entry is not None:
            entries.append(entry)
    return entries
