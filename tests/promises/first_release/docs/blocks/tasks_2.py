import time

import trionode.blocking


def search(seconds):
    time.sleep(seconds)
    return seconds


with trionode.blocking.connect() as client:
    (winner,), losers = client.wait([client.submit(search, seconds) for seconds in (600, 0.01)])
    for ref in losers:
        client.cancel(ref)
    print(client.get(winner))  # 0.01
