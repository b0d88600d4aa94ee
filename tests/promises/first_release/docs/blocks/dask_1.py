import numpy as np
from distributed import Client

from trionode.integrations.dask import TrionodePlugin, get_session


def score(row):
    weights = get_session().get("weights")  # a read-only view of this machine's copy
    return weights[row].sum()


if __name__ == "__main__":
    with Client(n_workers=2, dashboard_address=None) as client:  # or Client("scheduler:8786")
        client.register_plugin(TrionodePlugin(memory="1GiB"))
        store = get_session()
        store.broadcast(store.put(np.ones((1000, 1000)), name="weights"))
        print(client.gather(client.map(score, range(4))))
