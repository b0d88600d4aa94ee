import time


def wait_for(path):
    """Holds a worker until the test makes this file."""
    path.with_suffix(".begun").touch()
    while not path.exists():
        time.sleep(0.005)
    return path.name


def has_begun(path):
    return path.with_suffix(".begun").exists()
