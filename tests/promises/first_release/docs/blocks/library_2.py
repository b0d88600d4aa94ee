import numpy as np

import trionode.blocking

client = trionode.blocking.connect()  # $TRIONODE_NODE, or 127.0.0.1:7470
client.put(np.arange(10_000_000), name="table", replace=True)
table = client.get("table", timeout=10)  # on the host's machine: no copy, however many processes do this
client.close()
assert table[-1] == 9_999_999
