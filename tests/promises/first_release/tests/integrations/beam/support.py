"""Workers import this too."""

import os
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

RUNNER = "--runner=trionode.integrations.beam.TrionodeRunner"


def pipeline(*flags, partitions=3):
    return beam.Pipeline(options=PipelineOptions([RUNNER, f"--trionode_partitions={partitions}", *flags]))


def note(path, text=""):
    """Add a line that starts with this process's id."""
    with open(path, "a") as file:
        file.write(f"{os.getpid()} {text}\n")


def notes(path):
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return [(int(pid), text) for pid, _, text in (line.partition(" ") for line in lines)]


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.005)


def metric(result, kind, name):
    (found,) = result.metrics().query(beam.metrics.MetricsFilter().with_name(name))[kind]
    return found.committed
