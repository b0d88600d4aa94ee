"""Where objects are, what keeps them alive, and what they are called."""
