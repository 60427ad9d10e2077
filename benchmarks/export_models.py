"""Exports pretrained models as ONNX, for families.py and token_models.py.

A NAME is timm's, such as vit_tiny_patch16_224.augreg_in21k_ft_in1k, or a Hugging Face repository.
It needs torch, timm and transformers, which are best kept in an environment of their own.
"""

import argparse
import shutil
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

# What a repository's name holds: its class, its input's side, and its outputs' old and new names.
KINDS = {
    "dinov2": (transformers.AutoModel, 224, {"pooler_output": "embedding"}),
    "detr": (transformers.DetrForObjectDetection, 480, {"logits": "logits", "pred_boxes": "boxes"}),
    "": (transformers.AutoModelForImageClassification, 224, {"logits": "logits"}),
}


class Picked(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, keys: list[str]) -> None:
        super().__init__()
        self.m, self.keys = model, keys

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.m(x)
        return tuple(outputs[key] for key in self.keys)


def export(name: str, path: Path) -> None:
    if name.startswith("Xenova/"):  # these are ONNX already
        shutil.copy(hf_hub_download(name, "onnx/model.onnx"), path)
        shutil.copy(hf_hub_download(name, "tokenizer.json"), path.with_suffix(".json"))
        return
    kind, side, outputs = next(row for key, row in KINDS.items() if key in name)
    model = (
        Picked(kind.from_pretrained(name), [*outputs])
        if "/" in name
        else timm.create_model(name, pretrained=True)
    )
    names = {"input_names": ["x"], "output_names": [*outputs.values()]}
    x = torch.zeros(1, 3, side, side)
    torch.onnx.export(model.eval(), (x,), path, opset_version=17, dynamo=False, **names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="+", metavar="NAME")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        export(name, args.folder / f"{Path(name).name.partition('.')[0]}.onnx")


if __name__ == "__main__":
    main()
