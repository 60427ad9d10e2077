"""Builds a flower classifier from a backbone that played no part in developing the method.

The backbone is the ResNet-50 of facebook/detr-resnet-50, which was trained to detect objects in
COCO. The head is a logistic regression fitted on the Flowers-102 training split.
"""

from pathlib import Path

import build  # of the reference data
import numpy as np
import onnx
import score
from scipy.optimize import minimize
from scipy.special import log_softmax

from eightfold.quant import load_model
from eightfold.runtime import FloatExecutor

NAME = "detr-resnet50-flowers"
CLASSES = 102
WEIGHT_DECAY = 1e-3


def fit_head(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, spread = features.mean(axis=0), features.std()
    centred, wanted = (features - mean) / spread, np.eye(CLASSES)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat.reshape(CLASSES, -1)
        log_p = log_softmax(centred @ weight.T, axis=1)
        gradient = (np.exp(log_p) - wanted).T @ centred / len(labels) + WEIGHT_DECAY * weight
        return -(wanted * log_p).sum() / len(
            labels
        ) + WEIGHT_DECAY / 2 * flat @ flat, gradient.ravel()

    start = np.zeros(CLASSES * features.shape[1])
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    weight = best.x.reshape(CLASSES, -1) / spread
    return weight.astype(np.float32), (-weight @ mean).astype(np.float32)


def write(target: Path, train: Path) -> None:
    stored = build.pretrained("facebook/detr-resnet-50")
    weights = {key.split(".model.", 1)[1]: w for key, w in stored.items() if "backbone" in key}

    def save(weight: np.ndarray, bias: np.ndarray) -> None:
        onnx.save(build.ResNet(weights | {"fc.weight": weight, "fc.bias": bias}).model(), target)

    save(np.zeros((CLASSES, 2048), np.float32), np.zeros(CLASSES, np.float32))
    backbone = FloatExecutor(load_model(target), threads=0, outputs=["features"])
    paths, labels = zip(*score.labelled(train)[::2], strict=True)
    features = [backbone.run({"x": score.prepare(path)})["features"][0] for path in paths]
    save(*fit_head(np.array(features, np.float64), np.array(labels)))
    build.write_ir(target)
