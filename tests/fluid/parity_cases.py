"""Small uses of fluid, whose results and gradients `test_parity.py` compares with those of Paddle 1.8.5."""

import numpy as np

CASES = {}


def add(modes, gradients=True, **cases):
    for name, case in cases.items():
        assert name not in CASES
        CASES[name] = case, modes.split(), gradients


def static(case, gradients=True):
    add("static", gradients, **{case.__name__: case})


def without_gradients(case):
    static(case, gradients=False)


def script(case):
    add("script", False, **{case.__name__: case})


def each(names, make):
    return {name: lambda k, L, name=name: make(k, getattr(L, name)) for name in names.split()}


def train(k, L, make_optimizer):
    """Four steps in either mode, in which the loss depends on all earlier updates."""
    x = k.fixed(6, 4)
    if not k.fluid.in_dygraph_mode():
        k.runs, loss = 4, L.mean(L.square(L.fc(L.fc(x, 3, act="tanh"), 2) - 1.0))
        make_optimizer(k.fluid, None).minimize(loss)
        return loss
    net, losses = k.built(k.fluid.dygraph.Linear(4, 2, act="tanh")), []
    optimizer = make_optimizer(k.fluid, net.parameters())
    for _ in range(6):
        losses.append(L.mean(L.square(net(x) - 1.0)))
        losses[-1].backward()
        optimizer.minimize(losses[-1])
        net.clear_gradients()
    return L.concat(losses)


# fmt: off
BOTH = "static dygraph"
add(BOTH, **each(
    "abs acos asin atan brelu ceil cos elu erf exp floor gelu hard_shrink hard_sigmoid hard_swish leaky_relu "
    "log_softmax logsigmoid mean mish reduce_max reduce_mean reduce_min reduce_prod reduce_sum relu relu6 round selu "
    "sigmoid sign sin soft_relu softmax softplus softshrink softsign square stanh swish tanh tanh_shrink "
    "cumsum flatten",
    lambda k, f: f(k.x(2, 3, 4))))
add(BOTH, **each("log reciprocal rsqrt sqrt", lambda k, f: f(k.plus(2, 3))))
add(BOTH, **each("elementwise_add elementwise_div elementwise_max elementwise_min elementwise_mul elementwise_pow "
                 "elementwise_sub", lambda k, f: [f(k.plus(2, 3, 4), k.plus(2, 3), axis=0, act="tanh"),
                                                  f(k.plus(2, 3, 4), k.plus(3, 1), axis=1),
                                                  f(k.plus(2, 4), k.plus(4))]))
add(BOTH, **each("equal greater_equal greater_than less_equal less_than not_equal",
                 lambda k, f: f(k.ids(3, 2, 5), k.ids(3, 2, 5))))
add(BOTH, **each("logical_and logical_or logical_xor", lambda k, f: f(k.flags(2, 5), k.flags(2, 5))))
add(BOTH, **each("argmax argmin has_inf has_nan isfinite ones_like shape zeros_like", lambda k, f: f(k.fixed(3, 4))))
add(
    BOTH,
    integer_division=lambda k, L: [f(k.given([7, -7, 7, 6]), k.given([2, 2, -2, 3]))
                                   for f in (L.elementwise_div, L.elementwise_floordiv)],
    elementwise_mod=lambda k, L: L.elementwise_mod(k.given([7, 8, 9]), k.given([2, 3, 5])),
    activation_options=lambda k, L: [L.hard_swish(k.fixed(3), 1.0, 2.0, 0.5), L.relu6(k.x(9), 0.3),
                                     L.thresholded_relu(k.x(9), 0.2), L.softmax(k.x(2, 3), axis=0)],
    reduce_axes=lambda k, L: [L.reduce_sum(k.x(2, 3, 4), [0, -1], True), L.reduce_mean(k.x(2, 3), 1),
                              L.reduce_max(k.x(3), 0), L.reduce_sum(k.ids(5, 2, 3, dtype="int32"))],
    reduce_bools=lambda k, L: [L.reduce_all(k.flags(4, 2), 1), L.reduce_any(k.flags(4, 2)), L.logical_not(k.flags(4))],
    cumsum_options=lambda k, L: L.cumsum(k.x(3, 4), 0, exclusive=True, reverse=True),
    sums=lambda k, L: [L.sum([k.x(2, 3), k.x(2, 3)]), L.sums([k.x(2), k.x(2), k.x(2)])],
    pow=lambda k, L: L.pow(k.plus(4), 2.5),
    scale=lambda k, L: [L.scale(k.x(4), 2.0, 0.5, False, "relu"), L.scale(k.x(4), 3.0, 1.0)],
    clip=lambda k, L: L.clip(k.x(9), -0.3, 0.4),
    l2_normalize=lambda k, L: L.l2_normalize(k.x(2, 3, 4), 1),
    cos_sim=lambda k, L: [L.cos_sim(k.x(3, 4), k.x(3, 4)), L.cos_sim(k.x(3, 4), k.x(1, 4))],
    matmul=lambda k, L: [L.matmul(k.x(2, 3, 4), k.x(2, 5, 4), False, True, 0.5),
                         L.matmul(k.x(3, 4), k.x(4, known=True))],
    mul=lambda k, L: L.mul(k.x(2, 3, 4), k.x(4, 5, known=True), 2),
    cast=lambda k, L: [L.cast(k.fixed(5, high=9), "int32"), k.ids(4, 3).astype("float32")],
    assign=lambda k, L: [L.assign(k.x(2, 3)), L.assign(np.arange(3, dtype="int32"))],
    constants=lambda k, L: [L.fill_constant([2, 3], "int64", 7), L.ones([2], "float32"), L.zeros([1, 2], "int32"),
                            L.range(1, 8, 3, "int32"), L.linspace(0, 1, 4, "float32"), L.eye(2, 3, [2]),
                            L.diag(np.array([1, 2], "int32"))],
    fill_constant_batch_size_like=lambda k, L: L.fill_constant_batch_size_like(k.fixed(5, 2), [3, 1], "float32", 2, 0,
                                                                               1),
    reshape=lambda k, L: [L.reshape(k.x(2, 3, 4), [0, -1, 2], act="tanh"), L.flatten(k.x(2, 3, 4), 2)],
    squeeze=lambda k, L: [L.squeeze(k.x(2, 1, 3, 1), []), L.squeeze(k.x(2, 1, 3), [1]), L.unsqueeze(k.x(2, 3), [1, 3])],
    transpose=lambda k, L: L.transpose(k.x(2, 3, 4), [2, 0, 1]),
    expand=lambda k, L: [L.expand(k.x(2, 3), [2, 3]), L.expand_as(k.x(2, 3, known=True), k.fixed(4, 6, known=True))],
    concat=lambda k, L: [L.concat([k.x(2, 3), k.x(2, 1)], 1), L.stack([k.x(2, 3), k.x(2, 3)], 1)],
    split=lambda k, L: [L.split(k.x(2, 6), 3), L.split(k.x(2, 6), [1, -1, 2], dim=1)],
    unstack=lambda k, L: L.unstack(k.x(2, 3), 1),
    slice=lambda k, L: [L.slice(k.x(4, 5), [0, 1], [1, -3], [99, -1]), L.strided_slice(k.x(4, 6), [1], [1], [6], [2])],
    reverse=lambda k, L: L.reverse(k.x(2, 3), [1]),
    crop=lambda k, L: [L.crop(k.x(4, 5), [2, 3], [1, 1]), L.crop_tensor(k.x(4, 5), [2, 2], [0, 3]),
                       L.crop(k.x(4, 5), k.fixed(3, 2))],
    pad=lambda k, L: [L.pad(k.x(2, 3), [0, 1, 2, 0], 0.5), L.pad_constant_like(k.fixed(3, 4), k.x(2, 3), 1.0)],
    pad2d=lambda k, L: [L.pad2d(k.x(1, 2, 3, 4), [0, 1, 2, 1], mode, 0.5) for mode in ("constant", "reflect", "edge")],
    gather=lambda k, L: [L.gather(k.x(4, 3), k.given([[2], [0]])), L.gather_nd(k.x(3, 4, 2), k.ids(3, 5, 2))],
    scatter_nd_add=lambda k, L: L.scatter_nd_add(k.x(3, 4), k.ids(3, 5, 1), k.fixed(5, 4)),
    where=lambda k, L: L.where(k.flags(3, 4)),
    one_hot=lambda k, L: [L.one_hot(k.ids(4, 5, 1), 4), k.fluid.one_hot(k.ids(4, 5, 1), 4),
                          k.fluid.one_hot(k.ids(6, 5), 4, True)],
    topk=lambda k, L: [L.topk(k.fixed(3, 6), 2), L.argsort(k.fixed(3, 4), descending=True)],
    pool2d=lambda k, L: [L.pool2d(k.x(2, 3, 7, 7), 3, kind, 2, 1) for kind in ("max", "avg")] + [
        L.pool2d(k.x(2, 3, 7, 6), 2, "avg", 2, ceil_mode=True), L.pool2d(k.x(1, 2, 5, 5), 3, "avg", 2, 1,
                                                                         exclusive=False),
        L.pool2d(k.x(1, 2, 5, 5), 2, "max", 2, "SAME")],
    global_pool2d=lambda k, L: [L.pool2d(k.x(2, 3, 4, 5), pool_type=kind, global_pooling=True)
                                for kind in ("max", "avg")],
    pool3d=lambda k, L: L.pool3d(k.x(1, 2, 4, 4, 4), 2, "avg", 2),
    adaptive_pool2d=lambda k, L: [L.adaptive_pool2d(k.x(1, 2, 7, 5), [3, 2], kind) for kind in ("max", "avg")],
    lrn=lambda k, L: L.lrn(k.x(1, 7, 2, 2), 5, 1.0, 0.1),
    affine_channel=lambda k, L: L.affine_channel(k.x(2, 3, 2, 2), k.x(3, known=True), k.x(3, known=True), act="relu"),
    resize_bilinear=lambda k, L: [L.resize_bilinear(k.x(1, 2, 3, 4), [5, 7]),
                                  L.image_resize(k.x(1, 2, 5, 4), scale=1.5),
                                  *[L.resize_bilinear(k.x(1, 2, 5, 3), scale=1.5, align_corners=False, align_mode=mode)
                                    for mode in (0, 1)]],
    resize_nearest=lambda k, L: [L.resize_nearest(k.x(1, 2, 3, 4), scale=2.0),
                                 L.resize_nearest(k.x(1, 2, 3, 4), [5, 7], align_corners=False)],
    resize_trilinear=lambda k, L: L.resize_trilinear(k.x(1, 1, 2, 3, 4), [3, 4, 5]),
    rearrangements=lambda k, L: [L.shuffle_channel(k.fixed(1, 6, 2, 2), 2), L.pixel_shuffle(k.x(1, 4, 2, 2), 2),
                                 L.maxout(k.x(1, 4, 2, 2), 2), L.unfold(k.x(1, 2, 4, 4), [2, 2])],
    temporal_shift=lambda k, L: L.temporal_shift(k.x(6, 8, 2, 2), 3),
    grid_sampler=lambda k, L: L.grid_sampler(k.x(1, 2, 3, 3), L.affine_grid(k.x(1, 2, 3), [1, 2, 3, 3])),
    fsp_matrix=lambda k, L: L.fsp_matrix(k.x(2, 3, 2, 2), k.x(2, 4, 2, 2)),
    add_position_encoding=lambda k, L: L.add_position_encoding(k.x(2, 3, 6), 0.5, 2.0),
    cross_entropy=lambda k, L: [L.cross_entropy(k.plus(4, 3), k.given([[0], [2], [1], [2]]), ignore_index=1),
                                L.cross_entropy(k.plus(4, 3), k.plus(4, 3, grad=False), soft_label=True)],
    softmax_with_cross_entropy=lambda k, L: [L.softmax_with_cross_entropy(k.x(2, 4, 3), k.ids(3, 2, 4, 1)),
                                             L.softmax_with_cross_entropy(k.x(4, 3), L.softmax(k.fixed(4, 3)), True)],
    sigmoid_cross_entropy_with_logits=lambda k, L: [
        L.sigmoid_cross_entropy_with_logits(k.x(4, 3), k.plus(4, 3, grad=False)),
        L.sigmoid_cross_entropy_with_logits(k.given([[0, 1, -2]], "float32", grad=True),
                                            k.given([[1, -1, 0]], "float32"), -1, normalize=True)],
    sigmoid_focal_loss=lambda k, L: L.sigmoid_focal_loss(k.x(4, 3), k.given([[0], [3], [-1], [1]], "int32"),
                                                         k.given([2], "int32", known=True)),
    regression_losses=lambda k, L: [f(k.x(4, 2), k.fixed(4, 2))
                                    for f in (L.square_error_cost, L.mse_loss, L.smooth_l1)],
    smooth_l1_weighted=lambda k, L: L.smooth_l1(k.x(4, 2), k.fixed(4, 2), k.fixed(4, 2), k.fixed(4, 2), 2.0),
    huber_loss=lambda k, L: L.huber_loss(k.x(6, 1), k.fixed(6, 1), 0.5),
    log_loss=lambda k, L: L.log_loss(k.plus(4, 1, high=0.9), k.plus(4, 1, grad=False)),
    kldiv_loss=lambda k, L: L.kldiv_loss(k.x(4, 3), k.plus(4, 3, grad=False), "batchmean"),
    ranking_losses=lambda k, L: [L.rank_loss(k.plus(4, 1, grad=False), k.x(4, 1), k.x(4, 1)),
                                 L.margin_rank_loss(k.given([[1], [-1], [1], [1]], "float32"), k.x(4, 1), k.x(4, 1))],
    bpr_loss=lambda k, L: L.bpr_loss(k.x(4, 3), k.ids(3, 4, 1)),
    dice_loss=lambda k, L: L.dice_loss(k.plus(2, 4, 3), k.ids(3, 2, 4, 1)),
    label_smooth=lambda k, L: L.label_smooth(k.plus(4, 3, grad=False), epsilon=0.2),
    accuracy=lambda k, L: L.accuracy(k.fixed(9, 5), k.ids(5, 9, 1), 2),
    sequence_mask=lambda k, L: [L.sequence_mask(k.given([1, 3, 0])), L.sequence_mask(k.given([1, 3]), 4, "float32")],
    gather_tree=lambda k, L: L.gather_tree(k.ids(9, 4, 2, 3), k.ids(3, 4, 2, 3)),
    yolov3_loss=lambda k, L: L.yolov3_loss(k.x(2, 14, 4, 4), k.plus(2, 3, 4, grad=False, high=0.9),
                                           k.ids(2, 2, 3, dtype="int32"), [10, 13, 30, 60, 90, 80], [1, 2], 2, 0.7, 32),
    preview_products=lambda k, L: [L.addmm(k.x(2, 4), k.x(2, 3), k.x(3, 4, known=True), 0.5, 2.0),
                                   L.addcmul(k.x(2, 3), k.x(2, 3), k.x(2, 3), 0.5), L.dot(k.x(2, 3), k.x(2, 3)),
                                   L.cross(k.x(2, 3, known=True), k.x(2, 3, known=True), 1),
                                   L.dist(k.x(2, 3), k.x(2, 3)),
                                   L.kron(k.x(2, 2, known=True), k.x(2, 3, known=True))],
    preview_math=lambda k, L: [L.log1p(k.plus(3)), L.logsumexp(k.x(2, 3), 1), L.clamp(k.x(9), -0.3, 0.4),
                               L.trace(k.x(3, 3, known=True))],
    preview_shapes=lambda k, L: [L.flip(k.x(2, 3), [1]), L.roll(k.x(2, 3), 1, 1), L.t(k.x(2, 3)), L.tril(k.x(3, 3)),
                                 L.triu(k.x(3, 3), 1), L.index_select(k.x(2, 4), k.ids(4, 3), 1),
                                 L.index_sample(k.x(2, 4), k.given([[0, 3], [2, 1]])), L.diag_embed(k.fixed(2, 3)),
                                 L.meshgrid([k.x(2, known=True), k.x(3, known=True)])],
    preview_values=lambda k, L: [L.arange(1, 4), L.full([2], 3), L.full_like(k.fixed(2, 3), 2, dtype="float32"),
                                 L.nonzero(k.flags(3, 4)), L.elementwise_equal(k.ids(2, 6), k.ids(2, 6)),
                                 L.allclose(k.fixed(3), k.fixed(3))],
    interpolate=lambda k, L: L.interpolate(k.x(1, 2, 3, 4), [5, 7], resample="BICUBIC"),
    box_coder=lambda k, L: L.box_coder(k.boxes(5), [0.1, 0.1, 0.2, 0.2], k.boxes(3)),
    iou_similarity=lambda k, L: [L.iou_similarity(k.boxes(3), k.boxes(4)),
                                 L.iou_similarity(k.boxes(3, scale=9), k.boxes(4, scale=9), False)],
)
add(
    BOTH, False,
    dropout_at_inference=lambda k, L: [L.dropout(k.x(2, 5), 0.3, True),
                                       L.dropout(k.x(2, 5), 0.3, True, None, None, "upscale_in_train")],
    clip_by_norm=lambda k, L: [L.clip_by_norm(k.x(9), limit) for limit in (0.5, 50.0)],
    scatter=lambda k, L: L.scatter(k.x(4, 2), k.given([2, 0]), k.x(2, 2)),
    unique=lambda k, L: [L.unique_with_counts(k.ids(5, 9)), L.unique(k.ids(5, 9), "int64")],
    mean_iou=lambda k, L: L.mean_iou(k.ids(3, 20, dtype="int32"), k.ids(3, 20, dtype="int32"), 4),
    is_empty=lambda k, L: [L.is_empty(k.x(2, 3)), L.increment(k.given([3], known=True), 2, in_place=False)],
    yolo_box=lambda k, L: L.yolo_box(k.x(2, 14, 3, 3), k.given([[96, 96], [90, 80]], "int32"), [10, 13, 30, 60], 2,
                                     0.4, 32),
    prior_box=lambda k, L: L.prior_box(k.x(1, 2, 3, 4), k.x(1, 3, 30, 40), [8.0], [12.0], [2.0], flip=True, clip=True),
    density_prior_box=lambda k, L: L.density_prior_box(k.x(1, 2, 3, 4), k.x(1, 3, 30, 44), [3, 1], [8.0, 16.0],
                                                       [1.0, 2.0]),
    anchor_generator=lambda k, L: L.anchor_generator(k.x(1, 2, 3, 4), [32.0, 64.0], [0.5, 1.0, 2.0],
                                                     stride=[16.0, 16.0]),
    distributions=lambda k, L: [L.Categorical(k.x(2, 3)).entropy(), L.Uniform(0.0, 2.0).entropy(),
                                L.Categorical(k.x(2, 3)).kl_divergence(L.Categorical(k.x(2, 3))),
                                L.shape(L.Normal(0.0, 1.0).sample([2, 3]))],
    normal_distribution=lambda k, L: [L.Normal(k.x(3), k.plus(3)).log_prob(k.x(3)),
                                      L.Normal(k.x(3), k.plus(3)).entropy()],
)
add(
    "static",
    fc=lambda k, L: [L.fc(k.x(2, 3, 4), 5, act="leaky_relu"), L.fc([k.x(2, 3, 4), k.x(2, 3, 2)], 5, 2, name="both")],
    embedding=lambda k, L: [L.embedding(k.ids(5, 3, 1), [5, 4], padding_idx=1),
                            k.fluid.embedding(k.ids(5, 3, 1), [5, 4])],
    conv2d=lambda k, L: L.conv2d(k.x(2, 4, 6, 6), 6, 3, 2, 1, groups=2, act="relu"),
    conv2d_transpose=lambda k, L: L.conv2d_transpose(k.x(2, 4, 3, 3), 2, filter_size=4, stride=2, padding=1),
    padded_by_axis=lambda k, L: L.conv2d_transpose(k.x(1, 2, 3, 3), 2, [6, 6], stride=2,
                                                   padding=[[0, 0], [0, 0], [1, 0], [0, 1]]),
    rare_acts=lambda k, L: [L.conv2d(k.x(1, 1, 3, 3), 2, 2, act="brelu"), L.layer_norm(k.x(2, 3), act="soft_relu"),
                            L.sequence_conv(k.rows(2), 1, act="sequence_softmax")],
    names_by_position=lambda k, L: [[f(x, "name"), x * 1.0] for f, x in [(L.relu, k.x(4)), (L.softplus, k.x(4)),
                                                                         (L.round, k.fixed(4))]],
    conv3d=lambda k, L: L.conv3d(k.x(1, 2, 4, 4, 4), 3, 2, bias_attr=False),
    batch_norm=lambda k, L: [L.batch_norm(k.x(4, 3, 2, 2), "relu"), L.batch_norm(k.x(4, 3), use_global_stats=True)],
    layer_norm=lambda k, L: L.layer_norm(k.x(2, 3, 4), begin_norm_axis=2),
    group_norm=lambda k, L: [L.group_norm(k.fixed(2, 4, 3, 3), 2),
                             L.group_norm(k.x(2, 4, 3, 3), 2, 1e-3, "g", "b", "relu")],
    instance_norm=lambda k, L: L.instance_norm(k.x(2, 4, 3, 3)),
    prelu=lambda k, L: [L.prelu(k.x(2, 3, 2, 2), mode) for mode in ("all", "channel")],
    bilinear_tensor_product=lambda k, L: L.bilinear_tensor_product(k.x(2, 3), k.x(2, 4), 5),
    create_parameter=lambda k, L: k.x(2, 3) * L.create_parameter([3], "float32", name="gain"),
    deformable_conv=lambda k, L: L.deformable_conv(k.x(2, 2, 4, 4), k.x(2, 8, 3, 3), k.plus(2, 4, 3, 3), 3, 2, 1, 0, 1,
                                                   1, 1, 1),
    conv_names=lambda k, L: [L.conv2d(k.x(1, 2, 3, 3), 4, 2, groups=2, use_cudnn=False),
                             L.conv2d_transpose(k.x(1, 2, 3, 3), 2, None, 2, groups=2, use_cudnn=False)],
    inplace_abn=lambda k, L: L.inplace_abn(k.fixed(4, 3, 2, 2) * 1.0, "leaky_relu", act_alpha=0.2) * 1.0,
    nce=lambda k, L: L.nce(k.x(4, 3), k.ids(1, 4, 1), 1, num_neg_samples=3),
    sampled_softmax_with_cross_entropy=lambda k, L: L.sampled_softmax_with_cross_entropy(
        k.x(2, 6), k.given([[1], [4]]), 3, 1, True, True, k.given([[1, 0, 1, 5], [4, 0, 1, 5]]),
        k.plus(2, 4, grad=False)),
    partial_columns=lambda k, L: [f([k.x(2, 4), k.x(2, 4)], 1, 2)
                                  for f in (k.fluid.contrib.partial_concat, k.fluid.contrib.partial_sum)],
    fused_embedding_seq_pool=lambda k, L: k.fluid.contrib.fused_embedding_seq_pool(k.tags(5), [5, 3]),
    hsigmoid=lambda k, L: L.hsigmoid(k.x(4, 3), k.ids(6, 4, 1), 6),
    sequence_pool=lambda k, L: [L.sequence_pool(k.rows(3), kind) for kind in ("sum", "average", "sqrt", "max")],
    sequence_steps=lambda k, L: [L.sequence_first_step(k.rows(3)), L.sequence_last_step(k.rows(3))],
    sequence_softmax=lambda k, L: [L.sequence_softmax(k.rows(1)), L.sequence_reverse(k.rows(2))],
    sequence_expand=lambda k, L: [L.sequence_expand(k.x(4, 2), k.rows(1, grad=False)),
                                  L.sequence_expand_as(k.x(4, 2), k.rows(1, grad=False))],
    sequence_pad=lambda k, L: [L.sequence_pad(k.rows(2), L.zeros([1], "float32")),
                               L.sequence_unpad(k.x(3, 4, 2), k.given([2, 4, 1]))],
    sequence_reshape=lambda k, L: [L.sequence_reshape(k.rows(4), 2),
                                   L.sequence_concat([k.rows(2), k.rows(2, (1, 2, 1, 1))])],
    sequence_conv=lambda k, L: [L.sequence_conv(k.rows(2), 3, act="tanh"), L.row_conv(k.rows(2), 2)],
    lod_reset=lambda k, L: [L.lod_reset(k.x(6, 2), target_lod=[0, 4, 6]),
                            L.lod_reset(k.x(11, 2), k.rows(1, grad=False))],
    ragged_positions=lambda k, L: [L.add_position_encoding(k.rows(4), 1.0, 1.0),
                                   L.fill_constant_batch_size_like(k.rows(1, grad=False), [-1, 2], "float32", 1.0)],
    im2sequence=lambda k, L: L.im2sequence(k.x(2, 2, 3, 4), [3, 1]),
    dynamic_lstm=lambda k, L: L.dynamic_lstm(k.rows(12), 12)[0],
    dynamic_lstm_reversed=lambda k, L: L.dynamic_lstm(k.rows(8), 8, k.x(4, 2), k.x(4, 2), use_peepholes=False,
                                                      is_reverse=True, cell_activation="sigmoid",
                                                      candidate_activation="relu")[0],
    dynamic_lstmp=lambda k, L: L.dynamic_lstmp(k.rows(12), 12, 2)[0],
    dynamic_gru=lambda k, L: [L.dynamic_gru(k.rows(9), 3),
                              L.dynamic_gru(k.rows(6), 2, is_reverse=True, h_0=k.x(4, 2), origin_mode=True)],
    gru_unit=lambda k, L: L.gru_unit(k.x(2, 9), k.x(2, 3), 9)[0],
    lstm_unit=lambda k, L: L.lstm_unit(k.x(2, 4), k.x(2, 3), k.x(2, 3), 0.5),
    lstm_cell=lambda k, L: L.rnn(L.LSTMCell(3), k.x(3, 4, 2), sequence_length=k.given([2, 4, 1]), is_reverse=True),
    gru_cell=lambda k, L: L.rnn(L.GRUCell(3), k.x(4, 3, 2), time_major=True),
    basic_lstm=lambda k, L: k.fluid.contrib.layers.basic_lstm(k.x(3, 4, 2), None, None, 2, 2, k.given([2, 4, 1]),
                                                              bidirectional=True),
    basic_gru=lambda k, L: k.fluid.contrib.layers.basic_gru(k.x(3, 4, 2), k.x(2, 3, 2), 2, 2),
    linear_chain_crf=lambda k, L: L.linear_chain_crf(k.rows(4), k.tags(4), "crf"),
    padded_crf=lambda k, L: L.linear_chain_crf(k.x(3, 5, 4), k.ids(4, 3, 5), "crf", k.given([[2], [5], [1]])),
    warpctc=lambda k, L: L.warpctc(k.rows(5, (6, 4)), k.given([[1], [2], [2], [3]], "int32", [[3, 1]])),
    roi_align=lambda k, L: [L.reshape(f(k.x(2, 2, 6, 6), k.boxes(3, scale=11, lengths=[[1, 2]]), 2, 2, 0.5), [-1])
                            for f in (L.roi_align, L.roi_pool)],
    ssd_loss=lambda k, L: L.ssd_loss(k.x(2, 30, 4), k.x(2, 30, 3), k.boxes(4, lengths=[[1, 3]]),
                                     k.given([[1], [2], [1], [2]], "int32", [[1, 3]]), k.boxes(30, known=True),
                                     k.plus(30, 4, grad=False, known=True), overlap_threshold=0.3),
    multi_box_head=lambda k, L: L.multi_box_head([k.x(2, 2, n, n) for n in (3, 2, 1)], k.fixed(2, 3, 30, 30), 30, 3,
                                                 [[2.0]] * 3, 20, 90),
    simple_img_conv_pool=lambda k, L: k.fluid.nets.simple_img_conv_pool(k.x(2, 1, 6, 6), 2, 3, 2, 2, act="relu"),
    img_conv_group=lambda k, L: k.fluid.nets.img_conv_group(k.x(2, 1, 4, 4), [2, 3], 2, conv_act="relu",
                                                            conv_with_batchnorm=[False, True]),
    sequence_conv_pool=lambda k, L: k.fluid.nets.sequence_conv_pool(k.rows(2), 3, 3, act="tanh", pool_type="sqrt"),
    attention=lambda k, L: [k.fluid.nets.scaled_dot_product_attention(k.x(2, 3, 4), k.x(2, 5, 4), k.x(2, 5, 6), 2),
                            k.fluid.nets.glu(k.x(2, 4))],
)
add(
    "static", False,
    gate_outputs=lambda k, L: [L.gru_unit(k.x(2, 9), k.x(2, 3), 9), L.dynamic_lstm(k.rows(8), 8),
                               L.dynamic_lstmp(k.rows(12), 12, 2, cell_clip=0.2)],
    crf_decoding=lambda k, L: [L.linear_chain_crf(k.rows(4), k.tags(4), "crf"), *[
        L.crf_decoding(x, k.fluid.ParamAttr("crf"), label, length) for x, label, length in [
            (k.rows(4), None, None), (k.rows(4), k.tags(4), None), (k.x(3, 5, 4), None, k.given([[2], [5], [1]]))]]],
    chunk_eval=lambda k, L: [L.chunk_eval(k.tags(2 * n + 1, (40, 30)), k.tags(2 * n + 1, (40, 30)), scheme, 2)
                             for scheme, n in [("IOB", 2), ("IOE", 2), ("IOBES", 4), ("plain", 1)]],
    padded_chunk_eval=lambda k, L: L.chunk_eval(k.ids(5, 2, 30), k.ids(5, 2, 30), "IOB", 2, [1], k.given([30, 20])),
    edit_distance=lambda k, L: [L.edit_distance(k.tags(3), k.tags(3, (2, 4, 6, 2))),
                                L.edit_distance(k.tags(4, (6, 7)), k.tags(4, (8, 5)), False, [0])],
    ctc_greedy_decoder=lambda k, L: [L.ctc_greedy_decoder(k.rows(3), 0),
                                     L.ctc_greedy_decoder(k.x(2, 6, 3), 2, k.given([[6], [4]]))],
    spectral_norm=lambda k, L: L.spectral_norm(k.x(3, 4, known=True), 1, 2),
    sequence_scatter=lambda k, L: L.sequence_scatter(k.x(2, 5), k.tags(5, (3, 2)), k.rows(1, (3, 2))),
    expand_as_unknown=lambda k, L: L.expand_as(L.unsqueeze(k.x(3), [0]), L.transpose(k.x(6, 2), [1, 0])),
    actual_shape=lambda k, L: L.reshape(k.x(2, 6), [8, 3, -1], k.given([2, 3, 2], "int32", known=True)),
    auc=lambda k, L: L.auc(L.softmax(k.x(20, 2)), k.ids(2, 20, 1))[:2],
    continuous_value_model=lambda k, L: L.continuous_value_model(k.plus(3, 4), k.plus(3, 2)),
    box_clip=lambda k, L: L.box_clip(k.boxes(5, scale=30, lengths=[[2, 3]]),
                                     k.given([[20, 10, 1], [30, 50, 2]], "float32")),
    bipartite_match=lambda k, L: [L.bipartite_match(k.plus(5, 7, lengths=[[2, 3]]), kind, 0.6)
                                  for kind in ("bipartite", "per_prediction")],
    target_assign=lambda k, L: L.target_assign(k.x(3, 1, 1, lengths=[[1, 2]]),
                                               k.given([[0, -1, -1], [1, -1, 0]], "int32"),
                                               k.given([[2], [1]], "int32", [[1, 1]]), 7),
    multiclass_nms=lambda k, L: [L.multiclass_nms(k.boxes(2, 9), k.plus(2, 3, 9), 0.3, 8, 5),
                                 L.matrix_nms(k.boxes(2, 9), k.plus(2, 3, 9), 0.3, 0.3, 8, 5)],
    detection_output=lambda k, L: L.detection_output(k.x(2, 9, 4), k.x(2, 9, 3), k.boxes(9, known=True),
                                                     k.plus(9, 4, known=True)),
    generate_proposals=lambda k, L: L.generate_proposals(
        k.plus(2, 2, 3, 3), k.x(2, 8, 3, 3), k.given([[48, 48, 1], [40, 44, 2]], "float32"),
        *L.anchor_generator(k.x(1, 1, 3, 3), [16.0, 24.0], [1.0], stride=[16.0, 16.0]), 12, 5),
    distribute_fpn_proposals=lambda k, L: [[levels, L.reshape(order, [-1, 2])] for levels, order in [
        L.distribute_fpn_proposals(k.boxes(12, scale=600, lengths=[[5, 7]]), 2, 3, 4, 224)]],
    collect_fpn_proposals=lambda k, L: L.collect_fpn_proposals(
        [k.boxes(5, lengths=[[2, 3]]), k.boxes(4, lengths=[[3, 1]])], [k.rows(1, (2, 3)), k.rows(1, (3, 1))], 2, 3, 6),
)

DECAYS = {
    "exponential_decay": lambda L: L.exponential_decay(0.5, 2, 0.5, True),
    "natural_exp_decay": lambda L: L.natural_exp_decay(0.5, 2, 0.5),
    "inverse_time_decay": lambda L: L.inverse_time_decay(0.5, 2, 0.5),
    "polynomial_decay": lambda L: L.polynomial_decay(0.5, 2, 0.1, 2.0, True),
    "piecewise_decay": lambda L: L.piecewise_decay([1, 2], [0.5, 0.2, 0.1]),
    "noam_decay": lambda L: L.noam_decay(4, 2),
    "cosine_decay": lambda L: L.cosine_decay(0.5, 2, 3),
    "linear_lr_warmup": lambda L: L.linear_lr_warmup(L.piecewise_decay([2, 3], [0.5, 0.2, 0.1]), 2, 0.0, 0.5),
}
OPTIMIZERS = {
    "SGD": lambda F, p: F.optimizer.SGD(0.3, p, F.regularizer.L1DecayRegularizer(0.1)),
    "Momentum": lambda F, p: F.optimizer.Momentum(0.1, 0.9, p, True, F.regularizer.L2Decay(regularization_coeff=0.1)),
    "Adam": lambda F, p: F.optimizer.Adam(0.1, epsilon=0.01, parameter_list=p),
    "Adamax": lambda F, p: F.optimizer.Adamax(0.1, parameter_list=p),
    "Adagrad": lambda F, p: F.optimizer.Adagrad(0.1, parameter_list=p, initial_accumulator_value=0.1),
    "Adadelta": lambda F, p: F.optimizer.Adadelta(0.1, 100.0, 0.999, p),
    "RMSProp": lambda F, p: F.optimizer.RMSProp(0.02, momentum=0.5, centered=True, parameter_list=p),
    "Lamb": lambda F, p: F.optimizer.Lamb(0.1, parameter_list=p),
    "DecayedAdagrad": lambda F, p: F.optimizer.DecayedAdagrad(0.02, parameter_list=p),
    "LarsMomentum": lambda F, p: F.optimizer.LarsMomentum(1.0, 0.9, 0.1, parameter_list=p),
    "Ftrl": lambda F, p: F.optimizer.Ftrl(0.1, 0.01, 0.01, parameter_list=p),
    "clip_by_value": lambda F, p: F.optimizer.SGD(0.3, p, grad_clip=F.clip.GradientClipByValue(0.1)),
    "clip_by_own_norm": lambda F, p: F.optimizer.SGD(0.3, p,
                                                     grad_clip=F.clip.GradientClipByNorm(0.1, lambda x: "w" in x.name)),
    "clip_by_global_norm": lambda F, p: F.optimizer.SGD(0.3, p, grad_clip=F.clip.GradientClipByGlobalNorm(0.1)),
}
OPTIMIZERS.update({name: lambda F, p, f=f: F.optimizer.SGD(f(F.layers), p) for name, f in DECAYS.items()})
for _mode in ("static", "dygraph"):
    add(_mode, False, **{f"{name}_in_{_mode}": lambda k, L, f=f: train(k, L, f) for name, f in OPTIMIZERS.items()})

LAYERS = {
    "Linear": lambda k, D: k.built(D.Linear(4, 3, act="softmax"))(k.x(2, 5, 4)),
    "Conv2D": lambda k, D: k.built(D.Conv2D(4, 6, 3, 2, 1, groups=2, act="leaky_relu"))(k.x(2, 4, 5, 5)),
    "Conv3D": lambda k, D: k.built(D.Conv3D(2, 3, 2))(k.x(1, 2, 3, 3, 3)),
    "Conv2DTranspose": lambda k, D: k.built(D.Conv2DTranspose(2, 3, 4, None, 1, 2, act="tanh"))(k.x(1, 2, 3, 3)),
    "Conv3DTranspose": lambda k, D: k.built(D.Conv3DTranspose(2, 3, 2, bias_attr=True))(k.x(1, 2, 2, 2, 2)),
    "Pool2D": lambda k, D: D.Pool2D(3, "avg", 2, 1)(k.x(1, 2, 5, 5)),
    "BatchNorm": lambda k, D: k.built(D.BatchNorm(3, "relu"))(k.x(4, 3, 2, 2)),
    "Embedding": lambda k, D: k.built(D.Embedding([5, 3]))(k.ids(5, 4, 1)),
    "LayerNorm": lambda k, D: k.built(D.LayerNorm([3, 4], act="tanh"))(k.x(2, 3, 4)),
    "GroupNorm": lambda k, D: k.built(D.GroupNorm(4, 2, param_attr="g"))(k.x(2, 4, 2, 2)),
    "InstanceNorm": lambda k, D: k.built(D.InstanceNorm(3))(k.x(2, 3, 2, 2)),
    "PRelu": lambda k, D: k.built(D.PRelu("channel", 3))(k.x(2, 3, 2, 2)),
    "BilinearTensorProduct": lambda k, D: k.built(D.BilinearTensorProduct(2, 3, 4))(k.x(5, 2), k.x(5, 3)),
    "GRUUnit": lambda k, D: k.built(D.GRUUnit(9))(k.x(2, 9), k.x(2, 3))[0],
    "NCE": lambda k, D: k.built(D.NCE(1, 3, num_neg_samples=2))(k.x(4, 3), k.ids(1, 4, 1)),
    "NLLLoss": lambda k, D: k.fluid.layers.reshape(k.fluid.NLLLoss(None, "sum")(k.x(4, 3), k.ids(3, 4)), [1]),
    "Sequential": lambda k, D: k.built(D.Sequential(D.Linear(2, 3), D.Linear(3, 1)))(k.x(4, 2)),
}
add("dygraph", **{name: lambda k, L, f=f: f(k, k.fluid.dygraph) for name, f in LAYERS.items()})
# fmt: on
