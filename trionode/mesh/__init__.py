"""Who is in the cluster, and a link to each of them."""
