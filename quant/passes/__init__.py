"""Rewrites that keep a float graph's function and bring it to the form that we quantize."""

import onnx_ir as ir
from onnx_ir.passes import common

from ...runtime.graph.channels import mark_channel_axes
from ...runtime.graph.shapes import infer_shapes
from .affine import (
    fold_affine,
    fold_batch_norm_forwards,
    fold_matmul_affine,
    fold_moved_batch_norm,
    fold_norm_affine,
    fold_pads,
    spell_batch_norm_as_conv,
)
from .attention import make_einsums_matmuls, spell_attention_operator, tidy_attention
from .canonical import (
    drop_no_ops,
    make_dense_layers_gemm,
    make_spatial_means_pools,
    make_token_layers_matmul,
)
from .constants import fix_reshape_targets, fold_constants
from .fusions import with_fusions
from .idioms import (
    drop_expands,
    fuse_activations,
    fuse_leaky_relu,
    fuse_prelu,
    join_reshapes,
    reshape_counting_gathers,
    slice_single_gathers,
    split_sums,
)
from .layout import cancel_transposes
from .pools import floor_pools_that_drop_a_window, fold_max_pool_pads, tidy_average_pools

__all__ = ["simplify", "with_whole_norms"]

# Each changes the model in place and says whether it did.
_PASSES = (
    fold_constants,
    fix_reshape_targets,
    join_reshapes,
    drop_no_ops,
    drop_expands,
    split_sums,
    fuse_leaky_relu,
    fold_matmul_affine,  # these two before a change of layout takes the arithmetic away
    fold_norm_affine,
    cancel_transposes,
    slice_single_gathers,
    reshape_counting_gathers,
    spell_attention_operator,
    make_einsums_matmuls,
    tidy_attention,
    make_dense_layers_gemm,
    make_token_layers_matmul,
    make_spatial_means_pools,
    tidy_average_pools,
    floor_pools_that_drop_a_window,
    fold_pads,
    fold_max_pool_pads,
    fold_affine,
    fold_moved_batch_norm,
    fuse_prelu,
    fuse_activations,
)


def simplify(model: ir.Model) -> ir.Model:
    """A copy of `model` with constants, biases, BatchNorm and padding folded into its layers."""
    model = model.clone()
    common.InlinePass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    changed = True
    while changed:
        infer_shapes(model)
        model, changed = with_fusions(model)
        if changed:
            common.RemoveUnusedNodesPass()(model)
            continue
        for rewrite in _PASSES:
            if rewrite(model):
                common.RemoveUnusedNodesPass()(model)
                changed = True
        # Last, so that they take only what nothing else could fold.
        changed = changed or fold_batch_norm_forwards(model) or spell_batch_norm_as_conv(model)
    common.RemoveUnusedNodesPass()(model)
    mark_channel_axes(model.graph)
    return model


def with_whole_norms(model: ir.Model) -> ir.Model:
    """Only the passes that make one node of each norm. They may change `model`."""
    changed = True
    while changed:
        model, changed = with_fusions(model)
        if changed := changed | fold_norm_affine(model):
            common.RemoveUnusedNodesPass()(model)
            infer_shapes(model)
    return model
