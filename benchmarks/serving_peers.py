"""The usual ways to serve a tree with FastAPI. `benchmarks.serving` runs them, on the files in its folder."""

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
from fastapi import FastAPI
from pydantic import BaseModel


class One(BaseModel):
    record: dict[str, float]


class Many(BaseModel):
    records: list[dict[str, float]]


def with_paths(tree, names, records):
    rows = np.array([[record[name] for name in names] for record in records], np.float32)
    features, thresholds = tree.tree_.feature.tolist(), tree.tree_.threshold.tolist()
    visited, results = tree.decision_path(rows), []
    nodes, ends = visited.indices.tolist(), visited.indptr.tolist()
    estimates = getattr(tree, "predict_proba", tree.predict)(rows).tolist()
    for index, (record, estimate) in enumerate(zip(records, estimates, strict=True)):
        steps = []
        for node in nodes[ends[index] : ends[index + 1] - 1]:
            name, threshold = names[features[node]], thresholds[node]
            operator = "<=" if record[name] <= threshold else ">"
            steps.append(
                {"feature": name, "value": record[name], "operator": operator, "threshold": threshold}
            )
        results.append({"probabilities": estimate, "steps": steps})
    return results


def create_app():
    app = FastAPI()
    tree, booster, names = pickle.loads(Path("tree.pickle").read_bytes())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("tree.onnx", options)

    @app.post("/onnx")
    async def onnx(body: One) -> dict:
        row = np.array([[body.record[name] for name in names]], np.float32)
        label, probabilities = session.run(None, {"X": row})
        return {"prediction": int(label[0]), "probabilities": probabilities[0].tolist()}

    @app.post("/contributions")
    async def contributions(body: One) -> dict:
        row = np.array([[body.record[name] for name in names]])
        (values,) = booster.predict(row, pred_contrib=True, num_threads=1)
        reasons = [names[index] for index in np.argsort(-values[:-1])[:4] if values[index] > 0]
        return {"risk": float(1 / (1 + np.exp(-values.sum()))), "reasons": reasons}

    @app.post("/paths")
    async def paths(body: Many) -> dict:
        return {"results": with_paths(tree, names, body.records)}

    return app
