"""`fluid.layers`: operators under their old names, arguments and meanings. They work in both modes."""

from __future__ import annotations

import importlib
from typing import Any

# Where each name is defined: in a file here, or under `paddle` if its meaning has not changed.
_HOMES = {
    ".activations": "brelu elu gelu hard_shrink hard_sigmoid hard_swish leaky_relu log_softmax logsigmoid maxout mish "
    "relu relu6 selu sigmoid soft_relu softmax softplus softshrink softsign stanh swish tanh_shrink thresholded_relu",
    ".arithmetic": "clip_by_norm cos_sim cumsum elementwise_add elementwise_div elementwise_floordiv elementwise_max "
    "elementwise_min elementwise_mod elementwise_mul elementwise_pow elementwise_sub equal greater_equal greater_than "
    "has_inf has_nan increment isfinite l2_normalize less_equal less_than logical_and logical_not logical_or "
    "logical_xor matmul mean mul not_equal pow reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod "
    "reduce_sum round scale sum sums",
    ".cells": "GRUCell LSTMCell RNNCell",
    ".control_flow": "DynamicRNN IfElse StaticRNN Switch While array_read array_write",
    ".decoding": "BasicDecoder DecodeHelper GreedyEmbeddingHelper SampleEmbeddingHelper TrainingHelper",
    ".detection": "anchor_generator bipartite_match box_clip box_coder collect_fpn_proposals density_prior_box "
    "detection_output distribute_fpn_proposals generate_proposals iou_similarity matrix_nms multi_box_head "
    "multiclass_nms prior_box ssd_loss target_assign yolov3_loss",
    ".distributions": "Categorical MultivariateNormalDiag Normal Uniform",
    ".io": "create_py_reader_by_data data double_buffer py_reader read_file",
    ".learning_rate_scheduler": "autoincreased_step_counter cosine_decay exponential_decay inverse_time_decay "
    "linear_lr_warmup natural_exp_decay noam_decay piecewise_decay polynomial_decay",
    ".loss": "bpr_loss center_loss cross_entropy dice_loss hsigmoid huber_loss kldiv_loss label_smooth "
    "margin_rank_loss mse_loss npair_loss rank_loss sampled_softmax_with_cross_entropy "
    "sigmoid_cross_entropy_with_logits sigmoid_focal_loss smooth_l1 warpctc",
    ".metric_op": "accuracy auc mean_iou",
    ".nn": "adaptive_pool2d adaptive_pool3d add_position_encoding affine_channel affine_grid deformable_conv dropout "
    "embedding fc fsp_matrix grid_sampler image_resize image_resize_short inplace_abn instance_norm interpolate "
    "lrn pool2d pool3d resize_bilinear resize_linear resize_nearest resize_trilinear shuffle_channel",
    ".previews": "addcmul addmm allclose arange clamp cross dist dot elementwise_equal flip full full_like "
    "index_select kron log1p logsumexp meshgrid nonzero randint randn randperm roll t trace tril triu",
    ".recurrent": "beam_search beam_search_decode dynamic_gru dynamic_lstm dynamic_lstmp gru_unit lstm lstm_unit",
    ".regions": "prroi_pool psroi_pool roi_align roi_pool",
    ".tagging": "chunk_eval crf_decoding ctc_greedy_decoder edit_distance im2sequence linear_chain_crf",
    ".tensor": "argmax argmin argsort assign concat create_tensor crop crop_tensor diag expand expand_as eye "
    "fill_constant fill_constant_batch_size_like flatten gather gather_nd gaussian_random "
    "gaussian_random_batch_size_like get_tensor_from_selected_rows is_empty merge_selected_rows one_hot ones "
    "ones_like pad pad2d pad_constant_like range rank reshape reverse sampling_id scatter scatter_nd_add shape size "
    "split squeeze stack strided_slice tensor_array_to_tensor topk uniform_random uniform_random_batch_size_like "
    "unique unique_with_counts unsqueeze unstack where zeros zeros_like",
    ".two_stage": "box_decoder_and_assign generate_mask_labels generate_proposal_labels retinanet_detection_output "
    "retinanet_target_assign rpn_target_assign",
    "oarlock.capture.arrays": "array_length create_array",
    "oarlock.paddle": "abs acos asin atan bmm cast ceil clip cos cosh create_parameter diag_embed erf exp floor "
    "index_sample linspace log multiplex reciprocal rsqrt scatter_nd shard_index sign sin sinh slice sqrt "
    "square tanh transpose unbind",
    "oarlock.paddle.fluid.layer_helper": "LayerHelper",
    "oarlock.paddle.nn.decode": "BeamSearchDecoder Decoder dynamic_decode",
    "oarlock.paddle.nn.functional": "gather_tree log_loss pixel_shuffle sequence_mask softmax_with_cross_entropy "
    "square_error_cost temporal_shift unfold",
    "oarlock.paddle.nn.rnn": "birnn rnn",
    "oarlock.paddle.static": "Print Variable create_global_var",
    "oarlock.paddle.static.callouts": "Assert",
    "oarlock.paddle.static.nn": "batch_norm bilinear_tensor_product case cond continuous_value_model conv2d "
    "conv2d_transpose conv3d conv3d_transpose data_norm group_norm layer_norm lod_append lod_reset nce prelu "
    "py_func row_conv sequence_concat sequence_conv sequence_enumerate sequence_expand sequence_expand_as "
    "sequence_first_step sequence_last_step sequence_pad sequence_pool sequence_reshape sequence_reverse "
    "sequence_scatter sequence_slice sequence_softmax sequence_unpad spectral_norm switch_case while_loop",
    "oarlock.paddle.vision.ops": "yolo_box",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)

# Paddle has a module of this name too. The function must win.
from oarlock.paddle.nn.rnn import rnn  # noqa: E402


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        found = getattr(importlib.import_module(_HOME_OF[name], __name__), name)
    elif f".{name}" in _HOMES or name == "utils":
        found = importlib.import_module(f".{name}", __name__)
    else:
        raise AttributeError(f"Oarlock has no paddle.fluid.layers.{name}.")
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
