"""Trains digits.onnx and writes the images under digits/.

usage: python examples/make_digits.py
needs: torch scikit-learn onnx pillow
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
SIZE, MEAN, STD = 32, 78, 80
TEST_PER_CLASS, CALIB_PER_CLASS = 20, 6
EPOCHS, BATCH = 12, 32


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(1, 32, 3, stride=2)
        self.block = nn.Sequential(conv(32, 32, 3), nn.ReLU(), conv(32, 32, 3))
        self.depthwise = conv(32, 32, 3, stride=2, groups=32)
        self.pointwise = conv(32, 64, 1)
        self.top = conv(64, 96, 3, stride=2)
        self.head = nn.Linear(96, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x).relu()
        x = (x + self.block(x)).relu()
        x = self.pointwise(self.depthwise(x).relu()).relu()
        x = nn.functional.adaptive_avg_pool2d(self.top(x).relu(), 1)
        return self.head(x.flatten(1))


def prepare(images: list[Image.Image]) -> torch.Tensor:
    resized = [image.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for image in images]
    return torch.tensor((np.array(resized, np.float32)[:, None] - MEAN) / STD)


def train(inputs: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def export(model: nn.Module, path: Path) -> None:
    """BatchNorm stays unfolded, and the preprocessing goes into the metadata."""
    torch.onnx.export(
        model,
        (torch.zeros(1, 1, SIZE, SIZE),),
        path,
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )
    proto = onnx.load(path)
    hints = {"mean_values": MEAN, "scale_values": STD, "resize_type": "standard"}
    onnx.helper.set_model_props(proto, {f"model_info.{k}": str(v) for k, v in hints.items()})
    onnx.save(proto, path)


def main() -> None:
    ink, labels = load_digits(return_X_y=True)
    images = [Image.fromarray(np.rint(i * 255 / 16).astype(np.uint8).reshape(8, 8)) for i in ink]
    by_class = [np.flatnonzero(labels == digit) for digit in range(10)]
    test = np.concatenate([indices[-TEST_PER_CLASS:] for indices in by_class])
    calib = np.concatenate([indices[::25][:CALIB_PER_CLASS] for indices in by_class])
    training = np.setdiff1d(np.arange(len(labels)), test)

    shutil.rmtree(HERE / "digits", ignore_errors=True)
    paths = {HERE / "digits" / "calib" / f"{index:04}.png": index for index in calib}
    paths |= {HERE / "digits" / "test" / str(labels[i]) / f"{i:04}.png": i for i in test}
    for path, index in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        images[index].save(path)

    inputs, targets = prepare(images), torch.tensor(labels)
    model = train(inputs[training], targets[training])
    export(model, HERE / "digits.onnx")
    right = model(inputs[test]).argmax(1) == targets[test]
    print(f"top-1 on the {len(test)} test images: {right.float().mean():.2%}")


if __name__ == "__main__":
    main()
