"""A task's *program*: its callable, and the state of all the user's code that it can reach.

That code is made of *definitions*, which have an identity: functions, classes, members of enums, namespaces
and cells. Each has *variables*: a namespace its globals, a class its attributes, a cell its contents.

A worker makes a definition once, and then sets a variable only when the submitter's has changed. So a task sees
what it would at home, and what earlier tasks of its session have cached.

``encoder`` is where a task comes in. ``walker`` finds the definitions, ``packing`` turns them into the ``format``,
and ``workspace`` loads that on a worker. No program outlives its session, so the format belongs to the
protocol, and not to what is stored.
"""
