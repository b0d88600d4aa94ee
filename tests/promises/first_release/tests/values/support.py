"""Values go through a real node here. The release's tests called the private codec in its place."""

from hypothesis import HealthCheck, settings

repeatable = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

sessions = {}  # By their allow_pickle. The fixture ``node`` fills this.


def store(value, *, allow_pickle=True):
    return sessions[allow_pickle].put(value)


def load(ref, *, allow_pickle=True, copy=False):
    return sessions[allow_pickle].get(ref, copy=copy)


def stat(ref):
    return sessions[True].stat(ref)


def round_trip(value, **options):
    return load(store(value), **options)
