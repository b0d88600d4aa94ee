"""Small seeded inputs for Beam's examples. Each function writes the files of one or more into a folder."""

import json
import pickle
import random

import fastavro


def _write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def _write_csv(path, rows):
    _write(path, (",".join(map(str, row)) for row in rows))


def nothing(folder):
    pass


def prose(folder):
    """Every word has a count of its own, so that no example has a tie to break."""
    words = ["stomach", *["Flourish"] * 3]  # wordcount_debugging asserts these counts.
    vocabulary = "the then there these they king kind kin lear learn lean don't".split()  # noqa: SIM905
    for count, word in enumerate(vocabulary, 5):
        words += [word] * count
    random.Random(0).shuffle(words)
    lines = [" ".join(words[at : at + 4]) for at in range(0, len(words), 4)]
    for part in range(3):
        _write(folder / f"text{part}", lines[part::3])


def games(folder):
    rows = [(f"user{n % 7}", f"team{n % 3}", n, 1447686663000 + n * 600_000, "a date") for n in range(60)]
    _write_csv(folder / "games", [*rows, ["not a game"]])


def matches(folder):
    rows = ({"host": [f"t{n % 4}", n % 3], "guest": [f"t{n % 5}", n % 2]} for n in range(40))
    _write(folder / "matches", map(json.dumps, rows))


def players(folder):
    _write_csv(folder / "players", ((f"player{n % 6}", n) for n in range(50)))


def contacts(folder):
    for step, kind in enumerate(["email", "phone", "snailmail"], 1):
        _write(folder / kind, (f"name{n}\t{kind}{n}" for n in range(0, 12, step)))


def edits(folder):
    """User n has one session in each of two months, of n + 1 edits."""
    rows = [
        {"contributor_username": f"user{user}", "timestamp": month * 30 * 86400 + user * 7200 + edit * 60}
        for month in range(2)
        for user in range(14)
        for edit in range(user + 1)
    ]
    random.Random(0).shuffle(rows)
    _write(folder / "edits", map(json.dumps, rows))


def matrix(folder):
    _write(folder / "matrix", (f"{row}: {row} {row + 1} 1 {3 - row}" for row in range(4)))
    _write(folder / "vector", ["1 2 3 4"])


def crops(folder):
    _write_csv(folder / "crops", [("a", 8, 12, 0, 11), ("b", 30, 14, 3, 0), ("c", 25, 0, 3, 14)])


def rides(folder):
    for part in range(2):
        rows = ((n % 9, (n + part) % 4) for n in range(50))
        _write_csv(folder / f"rides{part}", [("DOLocationID", "passenger_count"), *rows])
    _write_csv(folder / "zones", [("LocationID", "Borough"), *((n, f"borough{n % 3}") for n in range(9))])


def trips(folder):
    """The amounts are whole, so their sums do not depend on the order of adding."""
    times = ["request_datetime", "on_scene_datetime", "pickup_datetime", "dropoff_datetime"]
    amounts = ["trip_miles", "trip_time", "base_passenger_fare", "tolls", "bcf", "sales_tax"]
    amounts += ["congestion_surcharge", "airport_fee", "tips", "driver_pay"]
    fields = [{"name": name, "type": "long"} for name in times + amounts]
    fields.append({"name": "hvfhs_license_num", "type": "string"})
    choose = random.Random(0)
    rows = [
        {"hvfhs_license_num": f"HV000{2 + n % 4}"}
        | dict.fromkeys(times, 1675209600000 + n * 40_000_000)
        | {name: choose.randint(1, 50) for name in amounts}
        for n in range(100)
    ]
    with (folder / "trips").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Trip", "fields": fields}, rows)


def census(folder):
    degrees = [" Bachelors", " Masters", " Doctorate"]
    rows = ([n % 5, "job", 1, degrees[n % 3], *range(10), n % 5 > 2] for n in range(60))
    _write_csv(folder / "census", rows)


def districts(folder):
    rows = ((n % 6 * 100, n % 6 * 10, n % 2) for n in range(120))
    _write_csv(folder / "districts", [("longitude", "latitude", "median_income"), *rows])


def digits(folder):
    from sklearn.tree import DecisionTreeRegressor

    rows = [(n % 10, n % 10 * 3, n % 4) for n in range(40)]
    _write_csv(folder / "digits", rows)
    _write(folder / "table", (json.dumps({"id": n, "x": x, "y": y}) for n, (_, x, y) in enumerate(rows)))
    model = DecisionTreeRegressor().fit([row[1:] for row in rows], [row[0] for row in rows])
    (folder / "model").write_bytes(pickle.dumps(model))


def houses(folder):
    """A quarter of the houses have just the features of each of the example's four models."""
    import pandas as pd
    from apache_beam.examples.inference.sklearn_japanese_housing_regression import MODELS
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeRegressor

    rows = [dict.fromkeys(MODELS[n % 4]["required_features"], n) | {"TradePrice": 100 * n} for n in range(16)]
    table = pd.DataFrame(rows)
    table.to_csv(folder / "houses", index=False)
    for model in MODELS:
        features = model["required_features"]
        known = table.dropna(subset=features)
        steps = make_pipeline(make_column_transformer(("passthrough", features)), DecisionTreeRegressor())
        (folder / f"{model['name']}.pickle").write_bytes(pickle.dumps(steps.fit(known, known.TradePrice)))
