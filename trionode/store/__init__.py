"""Where a node's copies live. Knows no peers, and decodes nothing."""
