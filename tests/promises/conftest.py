collect_ignore = ["first_release"]  # It is a pytest root of its own, which .ci/run runs.
