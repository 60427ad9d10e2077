"""A .rule file counts the operators that Samsung ONE leaves after one of its passes."""

import re
from collections import Counter

import pytest

from eightfold.quant import load_model
from eightfold.quant.passes import simplify
from support.oracles import assert_close, random_inputs, run_float

# Activations are left out: TFLite counts a fused one as no operator, and ONNX cannot fuse.
COUNTED = {
    "CONV_2D": "Conv",
    "DEPTHWISE_CONV_2D": "Conv",
    "TRANSPOSE_CONV": "ConvTranspose",
    "ADD": "Add",
    "MUL": "Mul",
    "MAXIMUM": "Max",
}
FOLDS = ["Conv_Add", "Conv_M", "Conv_Relu6", "DwConv_BN", "TConv", "Preactivation_BN"]
# ONE's pass leaves this Mul, since a Relu follows it. Folding it changes no result.
WE_FOLD_MORE = {("Net_Conv_Add_Mul_003", "MUL")}


@pytest.mark.parametrize("family", FOLDS)
def test_simplify_folds_what_the_rules_ask_and_keeps_the_results(shared, family):
    paths = sorted(shared.glob(f"formats/public/recipe/Net_{family}*.rule"))
    assert paths
    for path in paths:
        model = load_model(path.with_suffix(".recipe"))
        folded, inputs = simplify(model), random_inputs(model)
        left = Counter(node.op_type for node in folded.graph)
        rules = dict(re.findall(r"\(op_count (\w+)\) '=' (\d+)", path.read_text()))
        assert COUNTED.keys() & rules.keys()
        for kind in COUNTED.keys() & rules.keys():
            wanted = 0 if (path.stem, kind) in WE_FOLD_MORE else int(rules[kind])
            assert left[COUNTED[kind]] == wanted, (path.stem, kind)
        assert_close(run_float(folded, inputs), run_float(model, inputs))
