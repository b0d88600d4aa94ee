"""Where objects are, what keeps them alive, and how they are fetched and pushed."""
