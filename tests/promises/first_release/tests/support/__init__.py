SECRET = "a secret for tests only"  # also in $TRIONODE_SECRET during every test
KiB = 1 << 10
MiB = 1 << 20
