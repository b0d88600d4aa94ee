"""Actors: instances that live in workers of their own.

To start one is a task, whose job runs the constructor. Each call is a task too, which never runs twice. So actors
share with tasks their dependencies, the staging of arguments and the storing of results. What they add is here.

At the owner:     dispatch.py chooses the node, and call_line.py keeps a session's calls in order.
At the executor:  table.py has a node's actors, and names.py their names. running.py is one actor's life,
                  call_queue.py chooses its next call, and calls.py gives that to its worker.

shortage.py and self_wait.py warn of the two waits that may never end.
"""
