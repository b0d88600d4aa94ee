"""What is fixed for the life of a worker process."""

import math
from typing import NamedTuple

from .job import Job
from .process import Variables
from .sessions import ServedSession


class Setting(NamedTuple):
    """A worker runs only jobs with its own setting, so its Python state belongs to one session."""

    session: ServedSession
    env: Variables
    code: bytes | None  # The id of the folder of source that it imports from.
    threads: int  # For BLAS and OpenMP, which read this as they load.
    devices: tuple[str, ...] | None  # The GPUs that it sees. CUDA too reads this only once. None for all.
    is_nested: bool = False  # A task submitted its jobs, so they may well open sessions too.


def setting_for(job: Job, devices: tuple[str, ...] | None) -> Setting:
    spec = job.spec
    env = tuple(sorted(spec.env.items())) if spec.env else ()
    threads = max(1, math.ceil(spec.resources.get("cpu", 1)))
    return Setting(job.session, env, job.code_id, threads, devices, spec.depth > 0)
