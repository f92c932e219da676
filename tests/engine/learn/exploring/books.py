"""Books of loans to explore, and SQLite as an oracle of which rows a condition selects."""

import json
import re
import sqlite3

import numpy as np
import polars as pl

SPECIAL = {"score": [-9999, -1]}
OPTIONS = {
    "target": "status",
    "positive_class": "bad",
    "columns": {"score": {"special": SPECIAL["score"]}, "band": {"order": ["low", "mid", "high"]}},
    "validation": {"column": "month", "from": 8},
}


def book(n=6000, seed=0):
    """Risk comes from late payments, a low or refused score, a null income, a band, and young temps."""
    random = np.random.default_rng(seed)
    late, age = random.poisson(1.2, n), random.integers(18, 70, n)
    score = random.choice([np.nan, -9999, -1, 0], n, p=[0.03, 0.04, 0.03, 0.9])
    score = np.where(score == 0, random.normal(600, 60, n).round(), score)
    income = np.where(random.random(n) < 0.06, np.nan, random.lognormal(8.5, 0.5, n))
    job = random.choice(["permanent", "temporary", "学生", "owner", None], n, p=[0.5, 0.2, 0.1, 0.17, 0.03])
    job[random.choice(n, 12)] = [f"rare{at}" for at in range(12)]
    band = random.choice(["low", "mid", "high"], n, p=[0.6, 0.35, 0.05])
    odds = -3 + 3.5 * (late >= 4) + 2.5 * (score == -9999) + 2.5 * ((score > 0) & (score < 500))
    odds += 2.5 * np.isnan(income) + 3 * ((job == "temporary") & (age < 28)) + 2.5 * (band == "high")
    status = np.where(random.logistic(size=n) < odds, "bad", "good")
    columns = {"late payments": late, "age": age, "score": score, "income": income, "job": job.tolist()}
    columns |= {"band": band, "noise": random.normal(size=n), "month": random.integers(1, 11, n)}
    return pl.DataFrame(columns | {"status": status}, nan_to_null=True)


def noise(n, seed, bad_rate=0.15):
    random = np.random.default_rng(seed)
    columns = {f"x{at}": random.normal(size=n) for at in range(6)}
    columns["count"] = np.where(random.random(n) < 0.1, np.nan, random.poisson(0.5, n))
    columns |= {
        f"of{size}": [f"L{level}" for level in random.integers(size, size=n)] for size in (4, 30, 150)
    }
    return pl.DataFrame(columns | {"y": random.random(n) < bad_rate}, nan_to_null=True)


class Oracle:
    def __init__(self, frame):
        self._database = sqlite3.connect(":memory:")
        self._database.execute(f"create table t ({', '.join(f'`{name}`' for name in frame.columns)})")
        self._database.executemany(f"insert into t values ({', '.join('?' * frame.width)})", frame.rows())

    def __del__(self):
        self._database.close()

    def selects(self, condition):
        sql = re.sub(r"(\S+) < (`[^`]+`|\w+) <=", r"\2 > \1 and \2 <=", condition)
        for name, codes in SPECIAL.items():  # A bound says nothing of a special code.
            sql = re.sub(rf"{name} (?=[<>])", f"iif({name} in {tuple(codes)}, null, {name}) ", sql)
        sql = re.sub(r"\[.*?\]", lambda found: f"({', '.join(map(repr, json.loads(found[0])))})", sql)
        sql = sql.replace("is missing", "is null").replace("is present", "is not null")
        return np.array(
            [bool(row[0]) for row in self._database.execute(f"select {sql} from t order by rowid")]
        )


def recount(hits, is_bad, weight):
    """What a `Hits` must say of these rows."""
    rate = np.average(is_bad[hits], weights=weight[hits]) if hits.any() else None
    lift = None if rate is None else rate / np.average(is_bad, weights=weight)
    return {"rows": hits.sum(), "hit_rate": weight[hits].sum() / weight.sum(), "bad_rate": rate, "lift": lift}


def figures(found):
    return {name: getattr(found, name) for name in ("rows", "hit_rate", "bad_rate", "lift")}


def sides(frame):
    """The oracle, the labels and the weights of the training rows, and of the validation rows."""
    for part in (frame.filter(pl.col("month") < 8), frame.filter(pl.col("month") >= 8)):
        weight = part["w"].to_numpy() if "w" in part else np.ones(len(part))
        yield Oracle(part), (part["status"] == "bad").to_numpy(), weight


def weighted(frame):
    return frame.with_columns(w=np.random.default_rng(1).lognormal(0, 0.5, len(frame)))
