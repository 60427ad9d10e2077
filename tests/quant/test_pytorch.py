"""PyTorch's own objects as the model and the data."""

import copy
import importlib.util

import numpy as np
import pytest

from eightfold.datasets import DataError
from eightfold.quant import evaluate, quantize
from eightfold.runtime import ModelError, Session
from support.pictures import write_pictures

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install -e '.[test-torch]'")
nn, DataLoader, TensorDataset = (
    torch.nn,
    torch.utils.data.DataLoader,
    torch.utils.data.TensorDataset,
)
QUICK = {"effort": "fast", "threads": 1, "explain": False}


@pytest.fixture
def module():
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(5)]
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(32, 4))


@pytest.fixture
def images():
    return torch.randn(20, 3, 12, 12, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def without_onnxscript(monkeypatch):
    """PyTorch's older exporter then does the work, which is also far quicker."""
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: n != "onnxscript" and find(n, *a)
    )


def assert_close(result, module, *inputs):
    session = Session(result.model, threads=1)
    (got,) = session.run(
        dict(zip(session.input_names, map(np.asarray, inputs), strict=True))
    ).values()
    wanted = copy.deepcopy(module).eval()(*inputs).detach().numpy()
    assert np.linalg.norm(got - wanted) < 0.05 * np.linalg.norm(wanted)


def test_a_module_in_training_and_its_loader(module, images):
    labels = copy.deepcopy(module).eval()(images).argmax(1)
    labels[:5] = (labels[:5] + 1) % 4
    loader = DataLoader(TensorDataset(images, labels), batch_size=8)
    module[2].eval()
    modes, state = [part.training for part in module.modules()], copy.deepcopy(module.state_dict())
    result = quantize(module, loader, loader, **QUICK)
    assert [part.training for part in module.modules()] == modes
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert result.report.calibration.samples == 20
    assert result.report.to_dict()["accuracy"]["float_top1"] == 75
    assert_close(result, module, images)


@pytest.mark.parametrize("to_onnx", [False, True])
def test_a_program(module, images, to_onnx):
    program = torch.export.export(module.eval(), (images[:1],))
    program = torch.onnx.export(program, verbose=False) if to_onnx else program
    result = quantize(program, images, **QUICK)
    assert_close(result, module, images[:1])
    assert "training mode" not in str(result.report)


def test_a_program_in_training_mode_is_named(module, images):
    program = torch.export.export(module, (images[:1],))
    assert any("training mode" in w for w in quantize(program, images, **QUICK).report.warnings)


@pytest.mark.usefixtures("without_onnxscript")
@pytest.mark.parametrize(
    "form",
    [
        lambda x: iter(x.clone().requires_grad_().split(8)),
        lambda x: TensorDataset(x.bfloat16(), torch.zeros(20, dtype=int)),
        lambda x: DataLoader([(image, 0, "a.jpg") for image in x], batch_size=3),
        lambda x: DataLoader([{"image": image, "label": 0} for image in x], batch_size=3),
        lambda x: DataLoader(
            [(image, {"boxes": torch.ones(n, 4)}) for n, image in enumerate(x)],
            batch_size=3,
            collate_fn=lambda batch: tuple(zip(*batch, strict=True)),
        ),
    ],
)
def test_every_form_of_data_is_read_whole(module, images, form):
    result = quantize(nn.DataParallel(module), form(images), **QUICK)
    assert result.report.calibration.samples == 20
    assert_close(result, module, images)


class OneAtATime(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(1, -1))


@pytest.mark.usefixtures("without_onnxscript")
def test_a_module_that_takes_no_batches(images):
    module = OneAtATime(432, 16)
    assert_close(quantize(module, images, **QUICK), module, images[:1])


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 4)

    def forward(self, left, unused=None, right=None, labels=None):
        assert labels is None
        return self.layer(left + 2 * right)


@pytest.mark.usefixtures("without_onnxscript")
def test_dicts_go_to_forward_by_name_and_give_their_labels():
    torch.manual_seed(0)
    module, (left, right) = Pair(), torch.randn(2, 32, 6)
    batches = [{"labels": module(left, right=right).argmax(1), "right": right, "left": left}]
    result = quantize(module, batches, **QUICK)
    assert evaluate(module, result.model, batches).to_dict()["accuracy"]["float_top1"] == 100
    with pytest.raises(DataError, match="the module takes left"):
        quantize(module, [{"rihgt": right}], **QUICK)


class Described(nn.Linear):
    def forward(self, x, age):
        return super().forward(x) * age[:, None]


@pytest.mark.usefixtures("without_onnxscript")
def test_a_tuple_goes_to_forward_in_order():
    module, x, age = Described(6, 4), torch.randn(20, 6), torch.rand(20)
    loader = DataLoader(TensorDataset(x, age, torch.zeros(20, dtype=int)), batch_size=8)
    assert_close(quantize(module, loader, **QUICK), module, x, age)


class Named(nn.Linear):
    def forward(self, *, x, mask=None, target=None):
        assert target is None
        return {"logits": 2 * super().forward(x), "loss": None, "maps": [x.relu()], "linear": -x}


@pytest.mark.parametrize("as_program", [False, True])
def test_keywords_go_in_and_keys_name_the_outputs(as_program):
    model, x = Named(6, 4), torch.randn(20, 6)
    batches = [{"x": x, "mask": None, "target": model(x=x)["logits"].argmax(1)}]
    model = torch.export.export(model, (), {"x": x[:1]}) if as_program else model
    result = quantize(model, batches, batches, **QUICK)
    assert [value.name for value in result.model.graph.outputs] == ["logits", "maps.0", "linear"]
    assert result.report.to_dict()["accuracy"]["float_top1"] == 100


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        return iter(self.x.split(8))


@pytest.mark.usefixtures("without_onnxscript")
@pytest.mark.parametrize("form", [Batches, lambda x: [(signal, 0) for signal in x]])
def test_samples_are_told_from_batches(form):
    module, x = nn.Sequential(nn.Conv1d(2, 4, 5), nn.Flatten()), torch.randn(20, 2, 5)
    assert_close(quantize(module, form(x), **QUICK), module, x)


@pytest.mark.usefixtures("without_onnxscript")
def test_a_folder_needs_the_size_that_the_module_takes(module, tmp_path):
    write_pictures(tmp_path, ["a.png", "b.png"])
    with pytest.raises(ModelError, match=r"1x3x224x224 \(which input_shape sets\)"):
        quantize(module, tmp_path, **QUICK)
    result = quantize(module, tmp_path, input_shape=(1, 3, 12, 12), **QUICK)
    assert evaluate(module, result.model, tmp_path).to_dict()["fidelity"]["sqnr_db"] > 20
    module.pretrained_cfg = {"input_size": (3, 12, 12), "mean": [0.5], "std": [0.5], "crop_pct": 1}
    assert (
        quantize(module, tmp_path, **QUICK).report.preprocessing.preprocessing.std == (127.5,) * 3
    )
