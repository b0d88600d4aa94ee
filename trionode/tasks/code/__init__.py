"""``code=``: a session's source goes to the nodes as one folder object, and its workers import from it.

entries.py ─▶ listing.py ─▶ snapshot.py ─▶ the store ─▶ folders.py ─▶ activation.py
└────────── in the submitter ─────────┘                 in a node     in a worker
"""
