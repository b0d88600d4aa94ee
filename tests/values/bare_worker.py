"""Runs the task on its standard input, with no node. Its arguments are its role, and folders to import from."""

import pickle
import sys

from trionode.values import Manifest, Workspace, decode, encode, prefer_by_value

if sys.argv[1] == "worker":
    prefer_by_value()
sys.path += sys.argv[2:]
manifest, objects = pickle.load(sys.stdin.buffer)
fn = Workspace(lambda: 0).load(Manifest.decode(manifest), [])
result = encode(fn(*[decode(*parts) for parts in objects]))
pickle.dump((result.kind, result.meta, result.to_bytes()), sys.stdout.buffer)
