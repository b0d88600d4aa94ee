"""What a pipeline takes for granted in its driver's process, and how a worker comes to have the same."""

import logging
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apache_beam.internal import pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from .folder import Folder, working_folder

_log = logging.getLogger("trionode")

_UNREGISTERED = (
    "the coders, schemas and logical types that the driver has registered with Beam could not be %s (%r). "
    "The pipeline goes on, but a row with a schema may come out of a shuffle without its class"
)


@dataclass(frozen=True)
class PipelineRun:
    """One run of a pipeline."""

    id: str
    options: dict[str, Any]  # The pipeline's options.
    folder: Folder | None
    main_session: bytes | None  # Beam's name for its registries or, with dill, for all of `__main__`.


def describe_run(options: PipelineOptions) -> PipelineRun:
    settings = options.get_all_options(drop_default=True)
    settings.pop("runner", None)
    return PipelineRun(uuid.uuid4().hex, settings, working_folder(), _dump_main_session(options))


def adopt(run: PipelineRun) -> None:
    """Set what Beam keeps for a whole process."""
    pickler.set_library(run.options.get("pickle_library", pickler.DEFAULT_PICKLE_LIB))
    RuntimeValueProvider.set_runtime_options(run.options)
    FileSystems.set_options(PipelineOptions([], **run.options))
    if run.main_session is None:
        return
    try:
        with tempfile.NamedTemporaryFile() as file:
            file.write(run.main_session)
            file.flush()
            pickler.load_session(file.name)
    except Exception as error:  # It may name a module that only the driver has, and that no bundle needs.
        _log.warning(_UNREGISTERED, "loaded on a worker", error)


def _dump_main_session(options: PipelineOptions) -> bytes | None:
    if pickler.is_currently_dill() and not options.view_as(SetupOptions).save_main_session:
        return None
    try:
        with tempfile.NamedTemporaryFile() as file:
            pickler.dump_session(file.name)
            return Path(file.name).read_bytes()
    except Exception as error:  # The registries also hold types that this pipeline does not use.
        _log.warning(_UNREGISTERED, "pickled", error)
        return None
