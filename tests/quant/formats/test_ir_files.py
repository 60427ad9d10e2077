"""What an IR file says beside its layers, and files that are damaged."""

import re

import numpy as np
import onnx_ir as ir
import openvino
import pytest
from openvino import opset13 as op
from openvino.utils.node_factory import NodeFactory

from eightfold.quant import load_model, save_model
from eightfold.runtime import ModelError
from eightfold.runtime.graph.foreign import runnable
from support.onnx_text import saved, text_model
from support.oracles import CORE, assert_close, random_inputs, run_float, run_openvino
from support.random_graphs import random_graph


@pytest.fixture
def xml(tmp_path):
    proto = text_model("[stem] a = Conv(x, w, b) [act] y = Relu(a)", w=(2, 4, 3, 3), b=(2,))
    save_model(load_model(saved(proto, tmp_path)), tmp_path / "m.xml")
    return tmp_path / "m.xml"


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text("utf-8"), count=1, flags=re.DOTALL)
    assert count == 1
    path.write_text(text, "utf-8")


def described(model):
    ports = [*model.inputs, *model.outputs]
    layouts = [str(node.get_layout()) for node in model.get_parameters() + model.get_results()]
    return [
        (p.get_names(), str(p.get_partial_shape()), p.get_element_type()) for p in ports
    ], layouts


@pytest.mark.parametrize("detour", ["same.xml", "other.onnx"])
def test_names_order_shapes_types_layouts_and_rt_info_survive(detour, tmp_path):
    image = op.parameter(openvino.PartialShape("[?,3,8..32,4]"), np.float16, "image")
    extra = op.parameter([1], np.uint8, "extra")
    image.set_layout(openvino.Layout("NCHW"))
    outputs = [op.relu(image), op.add(extra, extra)]
    for node, names in zip([image, *outputs], [{"image", "a,b"}, {"z"}, {"é", "y"}], strict=True):
        node.output(0).set_names(names)
    source = openvino.Model(outputs, [extra, image])
    source.get_results()[0].set_layout(openvino.Layout("NC??"))
    source.set_rt_info("1 2 3", ["model_info", "mean_values"])
    source.set_rt_info("a <b> & c", ["my app", "labels"])
    openvino.save_model(source, tmp_path / "source.xml")

    model = load_model(tmp_path / "source.xml")
    assert model.metadata_props["model_info.mean_values"] == "1 2 3"
    save_model(model, tmp_path / detour)
    save_model(load_model(tmp_path / detour), tmp_path / "m.xml")
    result = CORE.read_model(tmp_path / "m.xml")
    assert described(result) == described(CORE.read_model(tmp_path / "source.xml"))
    assert result.get_rt_info(["model_info", "mean_values"]).astype(str) == "1 2 3"
    assert result.get_rt_info(["my app", "labels"]).astype(str) == "a <b> & c"


def test_any_metadata_symbols_and_pass_through_outputs_survive(tmp_path):
    body = "y = Relu(x) twin = Identity(y) same = Identity(x) fixed = Identity(c)"
    outputs = "float[batch,?,3] twin, float[batch,2,3] y, float[batch,2,3] same, float[1] fixed"
    model = load_model(
        saved(text_model(body, "float[batch,2,3]", outputs=outputs, c=(1,)), tmp_path)
    )
    keys = ["a", "a.b", "a.b.c", "1 <odd>.key", "info", "info.name", "模型", "", "x..y", "p." * 50]
    model.metadata_props.update({key: f'"{key}"\n\t<&>\r' for key in keys})
    save_model(model, tmp_path / "m.xml")
    again = load_model(tmp_path / "m.xml")
    assert again.metadata_props == model.metadata_props
    for graph in model.graph, again.graph:
        assert [f"{v.name} {v.shape}" for v in (*graph.inputs, *graph.outputs)] == [
            "x [batch,2,3]", "twin [batch,None,3]", "y [batch,2,3]", "same [batch,2,3]", "fixed [1]"
        ]  # fmt: skip
    inputs = random_inputs(model)
    assert_close(run_openvino(tmp_path / "m.xml", inputs), run_float(model, inputs))


def test_a_control_character_is_refused(xml):
    model = load_model(xml)
    model.metadata_props["note"] = "bell\x07"
    with pytest.raises(ModelError, match=r"control character.*bell"):
        save_model(model, xml)


def test_weights_are_views_of_one_buffer_and_layers_keep_their_names(xml):
    graph = load_model(xml).graph
    assert [node.name for node in graph] == ["stem", "act"]
    weights, bias = (value.const_value.numpy() for value in graph[0].inputs[1:])
    assert weights.base is not None and weights.base is bias.base


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(", ", ",").replace("explicit", "EXPLICIT").encode(),
        lambda text: re.sub(
            r"(?s)<layer .*</layer>",
            lambda m: "".join(reversed(re.findall(r"(?s)<layer .*?</layer>", m[0]))),
            text,
        ).encode(),
    ],
)
def test_other_spellings_read_the_same(xml, resave):
    inputs = random_inputs(load_model(xml))
    expected = run_float(load_model(xml), inputs)
    xml.write_bytes(resave(xml.read_text("utf-8")))
    assert_close(run_float(load_model(xml), inputs), expected, 0)


def test_an_input_shape_that_was_edited_by_hand_wins_over_inner_sizes(xml):
    edit(xml, 'shape="1,4,6,7"', 'shape="?,4,9,9"')
    assert list(load_model(xml).graph.outputs[0].shape)[1:] == [2, 7, 7]
    assert load_model(xml).graph.outputs[0].shape.is_dynamic(0)


def test_so_does_a_batch_that_was_opened_on_the_port_as_well(xml):
    edit(xml, 'shape="1,4,6,7"', 'shape="?,4,6,7"')
    edit(xml, "<dim>1<", "<dim>-1<")
    assert CORE.read_model(xml).output().partial_shape[0].is_dynamic
    assert load_model(xml).graph.outputs[0].shape.is_dynamic(0)


def test_a_layer_from_before_its_opset_is_carried(tmp_path):
    x = op.parameter([6, 4], np.float32, "x")
    inputs = [x.output(0), op.reduce_sum(x, np.int32([1])).output(0)]
    y = NodeFactory("opset6").create("ExperimentalDetectronTopKROIs", inputs, {"max_rois": 2})
    openvino.save_model(openvino.Model([y], [x]), source := tmp_path / "source.xml")
    edit(source, 'version="opset6"', 'version="experimental"')
    save_model(model := load_model(source), tmp_path / "m.xml")
    feeds = random_inputs(model)
    assert_close(run_openvino(tmp_path / "m.xml", feeds), run_openvino(source, feeds), 0)


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ('type="ReLU"', 'type="Magic"', r"layer 'act' \(Magic\): its operator is unknown"),
        ('version="11"', 'version="7"', "IR version 7"),
        (r"<net (.*)</net>", r"<svg \1</svg>", "not OpenVINO IR.*<svg>"),
        ("</layers>", "</layer>", r"malformed at line \d+, column \d+: mismatched tag"),
        ("<edge .*", "<ed", r"incomplete.*cut off at line \d+"),
        ("<net ", '<!DOCTYPE net [<!ENTITY a "b">]><net ', "XML entities"),
        (r"\?>", ' encoding="martian"?>', "encoding"),
        ("<edge [^>]*>", "", "no edge leads.*port 0 of layer 'stem'"),
        ('from-layer="0" from-port="0"', 'from-layer="5" from-port="1"', "cycle"),
        ('layer id="1"', 'layer id="0"', "two layers have the id 0"),
        ('strides="1, 1"', 'strides="a, 1"', "layer 'stem'.*'a'"),
        ('strides="1, 1"', 'strides="0, 1"', "layer 'stem'.*positive"),
        ('auto_pad="explicit"', 'auto_pad="notset"', "layer 'stem'.*auto_pad"),
        ('shape="1,4,6,7"', 'shape="1,3,6,7"', "layer 'stem'.*4 channels"),
        ('shape="2, 4, 3, 3"', 'shape="2, 4, 3, 4"', "layer 'w'.*do not hold the shape"),
        ('offset="0"', 'offset="-8"', "layer 'w'.*offset"),
        ('element_type="f32" shape="2', 'element_type="nf4" shape="2', "'nf4' is not supported"),
        ('type="ReLU"', 'type="Add"', "layer 'act'.*cannot take 1 inputs"),
        ("<rt_info>", "<rt_info>" + "<a>" * 5000 + "</a>" * 5000, "nested over"),
        (
            'shape="2, 4, 3, 3" offset="0" size="',
            f'shape="{2**40}" offset="0" size="{2**40}',
            "limit",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_xml_is_named(xml, pattern, replacement, cause):
    edit(xml, pattern, replacement)
    with pytest.raises(ModelError, match=f"m.xml: .*{cause}"):
        load_model(xml)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        (bytes(100), "is too short: it has 100 bytes and the model needs 296"),
        (b"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"),
        (b"<!DOCTYPE html>" + b" " * 400, "it is an HTML page"),
    ],
)
def test_a_damaged_bin_is_named(xml, content, cause):
    xml.with_suffix(".bin").unlink()
    if content is not None:
        xml.with_suffix(".bin").write_bytes(content)
    with pytest.raises(ModelError, match=f"m.bin:? {cause}"):
        load_model(xml)


def test_the_cut_off_sample_is_called_incomplete(shared):
    with pytest.raises(ModelError, match=r"incomplete.*line 1, column \d+, at layer 15"):
        load_model(shared / "formats/samples/resnet50vd-head.xml")


def test_random_damage_is_read_or_refused(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "m.xml", 0
    save_model(random_graph(3), path)
    pieces = re.split(r'((?<==")[^"]*)', path.read_text("utf-8"))
    for _ in range(150):
        damaged = pieces.copy()
        damaged[rng.choice(range(1, len(pieces), 2))] = rng.choice(
            ["", "-1", "0", "1, 2, 3", str(2**70), rng.choice(pieces[1::2])]
        )
        path.write_text("".join(damaged), "utf-8")
        try:
            load_model(path)
        except ModelError:
            refused += 1
    assert 0 < refused < 150


def test_an_operator_that_only_ir_has_is_carried_and_cut(tmp_path):
    x = op.parameter([1, 4, 4, 4], np.float32, "x")
    features = op.relu(x)
    x.output(0).set_names({"x"})
    features.output(0).set_names({"features"})
    outputs = [op.sigmoid(op.reorg_yolo(features, [2, 2])), op.tanh(x)]
    openvino.save_model(openvino.Model(outputs, [x]), tmp_path / "source.xml")
    model = load_model(tmp_path / "source.xml")
    inputs = random_inputs(model)
    save_model(model, tmp_path / "m.xml")
    assert_close(*(run_openvino(tmp_path / name, inputs) for name in ("m.xml", "source.xml")), 0)
    with pytest.raises(ModelError, match=r"'ReorgYolo'.*Write \.xml"):
        save_model(model, tmp_path / "m.onnx")
    cut = runnable(model)
    assert (
        cut.graph.outputs[1].name == "features" and cut.graph.outputs[1].dtype == ir.DataType.FLOAT
    )
    assert_close(run_float(cut, inputs), [np.tanh(inputs["x"]), np.maximum(inputs["x"], 0)])
    assert len(model.graph) == 4
