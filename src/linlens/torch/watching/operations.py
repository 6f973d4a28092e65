"""PyTorch's operations by family, under their names without leading and trailing underscores."""

from __future__ import annotations


def _names(words: str) -> frozenset[str]:
    """A `#` stands for the number of spatial axes."""
    return frozenset(word.replace("#", digit) for word in words.split() for digit in "123")


# These read a tensor's description or make an unrelated one, so nothing follows from them.
IGNORED = _names(
    "shape size dim ndim dtype device numel stride len item tolist numpy requires_grad grad grad_fn backward "
    "is_cuda is_nested is_contiguous is_floating_point layout repr format hash setitem "
    "new new_zeros new_ones new_full new_empty new_tensor"
)
# Another tensor among their arguments lends a type or a shape, never values.
COPIES = _names(
    "to type type_as float double half bfloat16 long int short bool byte cpu cuda contiguous clone detach "
    "data as_tensor asarray pin_memory zeros_like ones_like empty_like full_like rand_like randn_like"
)
EXPANSIONS = _names("expand expand_as broadcast_to")
RESHAPES = _names("view view_as reshape reshape_as flatten unflatten ravel squeeze")
PERMUTATIONS = _names("permute transpose swapaxes swapdims movedim moveaxis t T H mT mH")
AXES_STAY = _names(
    "narrow split split_with_sizes chunk tensor_split pad interpolate roll flip tril triu cumsum cumprod "
    "diff sort argsort topk gather take_along_dim index_select scatter scatter_add index_fill repeat tile "
    "repeat_interleave glu dropout dropout#d alpha_dropout feature_alpha_dropout fill zero"
)
UNTAGGED_POINTWISE = _names(
    "rsub rdiv rtruediv rpow floordiv rfloordiv floor_divide mod and or xor iand ior invert multiply divide "
    "subtract negative absolute masked_fill where copy isclose isfinite relu relu6 gelu silu mish elu "
    "selu celu leaky_relu prelu softplus softsign hardtanh hardswish hardsigmoid threshold log_sigmoid "
    "special_expit"
)
REDUCTIONS = _names(
    "mean nanmean sum nansum prod max min amax amin argmax argmin median quantile std var std_mean var_mean "
    "logsumexp any all count_nonzero"
)
NORMS = _names("norm linalg_norm linalg_vector_norm")
NORMALISATIONS = _names("normalize layer_norm rms_norm batch_norm group_norm instance_norm")
SOFTMAXES = _names("softmax log_softmax softmin special_softmax special_log_softmax")
COMPARISONS = _names("cosine_similarity pairwise_distance")
CONVOLUTIONS = _names("conv#d conv_transpose#d")
GLOBAL_POOLS = _names("adaptive_avg_pool#d adaptive_max_pool#d")
POOLS = GLOBAL_POOLS | _names("avg_pool#d max_pool#d")
# "fused_attention" stands for a stock attention module that ran as one kernel.
ATTENTIONS = _names("scaled_dot_product_attention multi_head_attention_forward fused_attention")
RECURRENCES = _names("lstm gru rnn_tanh rnn_relu")
SEQUENCE_LAYERS = ATTENTIONS | RECURRENCES
CLASS_LOSSES = _names("cross_entropy nll_loss multi_margin_loss")
LOSSES = CLASS_LOSSES | _names(
    "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits "
    "soft_margin_loss hinge_embedding_loss poisson_nll_loss kl_div"
)
# How a loss that is written by hand brings scores and labels together.
LABEL_ARITHMETIC = _names("mul multiply sub subtract rsub add eq ne where")
