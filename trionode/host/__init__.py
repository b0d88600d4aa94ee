"""The bytes-level operations of a session: in its own node, or through a link to one."""
