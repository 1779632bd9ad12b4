"""Nodes that exporters write for TensorRT, against NumPy and against ONNX Runtime's standard operators."""

import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from detection_oracle import per_class
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu, int4
from onnx import TensorProto
from onnx_cases import run_case
from onnx_text import normal, peer_session, seeded  # noqa: F401
from single_nodes import expect_of_node, model_of

import temper

CASES = sorted((Path(__file__).parents[1] / "cases" / "tensorrt_nodes").iterdir())


def standard(op, *inputs, **attributes):
    model, feeds = model_of(op, inputs, attributes)
    return peer_session(model).run(None, feeds)[0]


@pytest.fixture
def expect(device):
    return partial(expect_of_node, device)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_exported_case(folder, device):
    case = json.loads((folder / "case.json").read_text())
    run_case(folder, device, case["rtol"], case["atol"], time_budget=0)


# ---- Quantisers


def spread(scales, block):
    return np.kron(scales.astype(np.float32), np.ones(block, np.float32))


def largest_of_blocks(x, block):
    rows, columns = block
    return np.abs(x).reshape(x.shape[0] // rows, rows, -1, columns).max((1, 3))


def rounded(x, dtype, limit):
    return np.clip(x, -limit, limit).astype(dtype)


def test_fp8_with_a_scale_for_each_channel_and_as_bytes(expect):
    x, scale = normal(3, 4) * 50, np.float32([0.05, 0.25, 2])
    codes = rounded(x / scale[:, None], float8_e4m3fn, 448)
    expect(codes, "trt::TRT_FP8QuantizeLinear", x, scale, axis=0)
    expect(codes.astype(np.float32) / 4, "TRT_FP8DequantizeLinear", codes.view(np.uint8), np.float32([0.25]))


def test_int4_blocks_follow_from_the_shape_of_the_scale(expect):
    x, scale = normal(8, 3) * 4, np.float32([[0.5, 1, 2], [0.25, 0.5, 1]])
    codes = np.clip(np.rint(x / spread(scale, (4, 1))), -8, 7)
    expect(codes.astype(int4), "trt::TRT_INT4QuantizeLinear", x, scale)
    expect(codes * spread(scale, (4, 1)), "trt::TRT_INT4DequantizeLinear", codes.astype(np.int8), scale)


def test_blocks_of_two_axes(expect):
    x = normal(4, 6) * 9
    scale = largest_of_blocks(x, (2, 3)) / np.float32(448)
    codes = rounded(x / spread(scale, (2, 3)), float8_e4m3fn, 448)
    expect([codes, scale], "trt::TRT_DynamicQuantize", x, block_shape=[2, 3])
    expect(codes, "trt::TRT_BlockQuantize", x, scale, block_shape=[2, 3])
    expect(
        codes.astype(np.float32) * spread(scale[:, :1], (2, 6)),
        "trt::TRT_BlockDequantize",
        codes,
        scale[:, :1],
        block_shape=[2, -1],
    )


def test_mxfp8_scales_are_powers_of_two_that_nothing_saturates_under(expect):
    x = normal(3, 64) * np.float32([[1e-3], [1], [1e4]])
    x[1, 0] = 448 * 4
    scale = np.exp2(np.ceil(np.log2(largest_of_blocks(x, (1, 32)).astype(np.float64) / 448)))
    codes, powers = (x / spread(scale, (1, 32))).astype(float8_e4m3fn), scale.astype(float8_e8m0fnu)
    expect(
        [codes, powers],
        "trt::TRT_MXFP8DynamicQuantize",
        x,
        axis=-1,
        block_size=32,
        output_dtype=TensorProto.FLOAT8E4M3FN,
    )
    expect(codes, "trt::TRT_MXFP8QuantizeLinear", x, powers, axis=-1, block_size=32)
    restored = codes.astype(np.float32) * spread(scale, (1, 32))
    expect(
        restored, "trt::TRT_MXFP8DequantizeLinear", codes, powers.view(np.uint8), axis=-1, block_size=32, output_dtype=1
    )


def test_nvfp4_of_activations_and_of_weights_with_a_block_of_zeros(expect):
    x = normal(2, 32)
    x[0, :16] = 0
    unit = np.abs(x).max() / np.float32(6) / np.float32(448)
    scales = rounded(largest_of_blocks(x, (1, 16)) / np.float32(6) / unit, float8_e4m3fn, 448)
    steps = spread(scales, (1, 16)) * unit
    codes = rounded(x / np.where(steps > 0, steps, 1), float4_e2m1fn, 6)
    expect([codes, scales], "trt::TRT_FP4DynamicQuantize", x, unit, axis=-1, block_size=16, scale_type=17)
    expect(codes.astype(np.float32) * steps, "trt::TRT_FP4QDQ", x, block_size=16)


# ---- Sampling


@pytest.mark.parametrize(("mode", "padding", "corners"), [(0, 0, 0), (1, 2, 1), (2, 1, 0)])
def test_grid_sampler(expect, mode, padding, corners):
    x, grid = normal(2, 3, 5, 6), normal(2, 4, 3, 2)
    words = {"mode": ["linear", "nearest", "cubic"][mode], "padding_mode": ["zeros", "border", "reflection"][padding]}
    expected = standard("GridSample", x, grid, align_corners=corners, **words)
    expect(
        expected,
        "mmdeploy::grid_sampler",
        x,
        grid,
        interpolation_mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )


def test_deformable_convolutions_in_each_spelling(expect):
    from onnx.reference import ReferenceEvaluator

    x, w, bias, offset, mask = (
        normal(1, 4, 6, 5),
        normal(6, 2, 3, 2),
        normal(6),
        normal(1, 24, 3, 7),
        normal(1, 12, 3, 7),
    )

    def reference(*inputs):
        window = {"strides": [2, 1], "pads": [1, 2, 1, 2], "dilations": [1, 2], "group": 2, "offset_group": 2}
        model, feeds = model_of("DeformConv", inputs, window)
        return ReferenceEvaluator(model).run(None, feeds)[0]

    window = {"stride": [2, 1], "dilation": [1, 2]}
    modulated = reference(x, w, offset, bias, mask)
    expect(
        modulated,
        "ModulatedDeformConv2d",
        x,
        offset,
        mask,
        w,
        bias,
        padding=[1, 2],
        group=2,
        deformable_group=2,
        plugin_version="2",
        **window,
    )
    expect(
        reference(x, w, offset),
        "mmdeploy::MMCVDeformConv2d",
        x,
        offset,
        w,
        padding=[1, 1, 2, 2],
        groups=2,
        deform_groups=2,
        **window,
    )


def test_deformable_attention_is_a_sum_of_grid_samples(expect):
    sizes, starts = np.int64([[3, 4], [2, 1]]), np.int64([0, 12])
    values, places, shares = normal(1, 14, 2, 3), normal(1, 5, 2, 2, 4, 2) * 0.5 + 0.5, normal(1, 5, 2, 2, 4)
    expected = np.zeros((5, 2, 3), np.float32)
    for level, ((height, width), start) in enumerate(zip(sizes, starts, strict=True)):
        image = values[0, start : start + height * width].reshape(height, width, 2, 3).transpose(2, 3, 0, 1)
        samples = standard("GridSample", image, places[0, :, :, level].swapaxes(0, 1) * 2 - 1)
        expected += np.einsum("hdqp,qhp->qhd", samples, shares[0, :, :, level])
    inputs = values, sizes, starts, places, shares
    expect(expected.reshape(1, 5, 6), "mmdeploy::MMCVMultiScaleDeformableAttention", *inputs, im2col_step=64)


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners"])
def test_bicubic_upsampling(expect, mode):
    x = normal(1, 2, 3, 4)
    expected = standard(
        "Resize", x, np.float32([]), np.float32([1, 1, 2, 3]), mode="cubic", coordinate_transformation_mode=mode
    )
    expect(
        expected, "mmdeploy::TRTBicubicInterpolate", x, scale_factor=[2.0, 3.0], align_corners=mode == "align_corners"
    )


# ---- Regions


def bilinear(image, y, x):
    (y0, dy), (x0, dx) = (divmod(np.clip(v, 0, n - 1), 1) for v, n in zip((y, x), image.shape[1:], strict=True))
    padded = np.pad(image, [(0, 0), (0, 1), (0, 1)])[:, int(y0) : int(y0) + 2, int(x0) : int(x0) + 2]
    return padded @ [1 - dx, dx] @ [1 - dy, dy]


def pooled(image, box, bins, ratio, combine=np.mean, offset=0.5):
    """For a box inside the image, in its pixels, with their centres at whole numbers."""
    steps = (box[2:] - box[:2])[::-1] / bins
    counts = [ratio or max(1, int(np.ceil(step))) for step in steps]
    result = np.zeros((len(image), bins, bins))
    for cell in np.ndindex(bins, bins):
        places = [box[1::-1] + steps * (cell + (np.array(sample) + offset) / counts) for sample in np.ndindex(*counts)]
        result[:, cell[0], cell[1]] = combine([bilinear(image, *place) for place in places], 0)
    return result


@pytest.mark.parametrize("ratio", [0, 2])
def test_the_two_meanings_of_max_in_roi_align(expect, ratio):
    x, boxes, images = normal(2, 2, 8, 9), np.float32([[1, 2, 15, 13], [4, 3, 7, 9]]), np.int64([1, 0])
    common = {"output_height": 2, "output_width": 2, "sampling_ratio": ratio, "spatial_scale": 0.5}
    expected = standard(
        "RoiAlign", x, boxes, images, mode="max", coordinate_transformation_mode="output_half_pixel", **common
    )
    expect(
        expected, "ROIAlign_TRT", x, boxes, images.astype(np.int32), mode=0, coordinate_transformation_mode=0, **common
    )
    expected = np.stack([pooled(x[i], box / 2 - 0.5, 2, ratio, np.max) for i, box in zip(images, boxes, strict=True)])
    expect(expected, "mmcv::MMCVRoiAlign", x, np.float32(np.c_[images, boxes]), mode="max", aligned=1, **common)


def test_mmcv_takes_each_region_from_its_level(expect):
    maps = [normal(2, 2, size, size) for size in (16, 8, 4)]
    rows = np.float32([[0, 10, 12, 20, 25], [1, 8, 9, 30, 36], [1, 9, 10, 54, 55], [0, 30, 30, 34, 33]])
    expected = []
    for (image, *box), level in zip(rows, [0, 1, 2, 0], strict=True):
        low, high = np.array(box[:2]), np.array(box[2:])
        half = ((high - low + 1) * 1.2 - 1) / 2
        grown = np.r_[(low + high) / 2 - half, (low + high) / 2 + half]
        expected.append(pooled(maps[level][int(image)], grown / (4 << level) - 0.5, 2, 0))
    fields = {"output_height": 2, "output_width": 2, "pool_mode": 1, "sampling_ratio": 0, "aligned": 1}
    fields |= {"roi_scale_factor": 1.2, "finest_scale": 10, "featmap_strides": [4.0, 8.0, 16.0]}
    expect(np.stack(expected), "mmdeploy::MMCVMultiLevelRoiAlign", rows, *maps, **fields)


@pytest.mark.parametrize(("transform", "ratio"), [(2, 0), (1, 2), (0, 0), (-1, 1)])
def test_tensorrts_pyramid(expect, transform, ratio):
    maps = [normal(1, 2, size, 2 * size) for size in (16, 8, 4, 2)]
    boxes = np.float32([[10, 12, 14, 17], [30, 9, 20, 20], [9, 10, 30, 35], [-5, 3, 200, 50], [7, 7, 7, 7]])
    expected = []
    for box, level in zip(boxes, [0, 1, 2, 3, 0], strict=True):
        unit = np.clip(np.sort(box.reshape(2, 2), 0) / [128, 64], 0, 1)
        size = np.array(maps[level].shape[:1:-1])
        corners = unit * (size - 1) if transform < 0 else unit * size - (0.5 if transform == 2 else 0)
        if transform < 0:  # The last sample is on the far corner.
            corners[1] += (corners[1] - corners[0]) / 2
        expected.append(pooled(maps[level][0], corners.ravel(), 3, ratio, offset=0.5 if transform > 0 else 0))
    fields = {"pooled_size": 3, "image_size": [64, 128], "fpn_scale": 16, "sampling_ratio": ratio}
    expect(
        np.stack(expected)[None], "PyramidROIAlign_TRT", boxes[None], *maps, roi_coords_transform=transform, **fields
    )


def test_crop_and_resize(expect):
    x, boxes = normal(2, 2, 5, 7), np.sort(np.random.rand(2, 3, 2, 2).astype(np.float32), 2)
    expected = np.zeros((2, 3, 2, 2, 4))
    for n, k, i, j in np.ndindex(2, 3, 2, 4):
        low, high = boxes[n, k] * [4, 6]
        expected[n, k, :, i, j] = bilinear(x[n], *(low + (high - low) * [i, j / 3]))
    expect(expected, "CropAndResizeDynamic", x, boxes.reshape(2, 3, 4, 1), crop_height=2, crop_width=4)


@pytest.mark.parametrize("sets", [1, 3])
def test_mmdeploys_nms_says_which_boxes_it_kept(expect, sets):
    boxes = np.sort(np.random.rand(2, 9, sets, 2, 2).astype(np.float32) * 4, 3).reshape(2, 9, sets, 4)
    scores = np.random.rand(2, 9, 3).astype(np.float32)
    rows, labels, sources = np.zeros((2, 14, 5)), np.full((2, 14), -1, np.int32), np.full((2, 14), -1, np.int32)
    for n in range(2):
        found = per_class(boxes[n], scores[n], background=1, least=0.3, top_k=6, threshold=0.2, keep=14)
        for place, (label, score, *box) in enumerate(found):
            rows[n, place], labels[n, place] = [*box, score], label
            sources[n, place] = scores[n, :, label].tolist().index(score) + (9 * label if sets > 1 else 0)
    fields = {
        "background_label_id": 1,
        "num_classes": 3,
        "topk": 6,
        "keep_topk": 14,
        "is_normalized": 0,
        "clip_boxes": 0,
    }
    expect(
        [rows, labels, sources],
        "mmdeploy::TRTBatchedNMS",
        boxes,
        scores,
        score_threshold=0.3,
        iou_threshold=0.2,
        return_index=1,
        **fields,
    )


def test_grid_priors_and_gathering_the_kept_rows(expect):
    anchors = normal(3, 4)
    expected = np.concatenate([anchors + [8 * x, 4 * y] * 2 for y in range(2) for x in range(5)])
    expect(expected, "mmdeploy::GridPriorsTRT", anchors, normal(2), normal(5), stride_h=4, stride_w=8)
    x, kept = normal(2, 5, 3), np.int32([[4, 0], [2, -1]])
    expect(x[[[0], [1]], kept], "mmdeploy::GatherTopk", x, kept)
    rows = normal(1, 2, 6)
    expect(rows[..., :4], "SpecialSlice_TRT", rows)


# ---- Arithmetic


def normalised(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_instance_and_group_norms(expect):
    x, scale, bias = normal(2, 4, 3, 5), normal(4), normal(4)
    y = normalised(x, (2, 3), 0.1) * scale[:, None, None] + bias[:, None, None]
    expect(y, "mmdeploy::TRTInstanceNormalization", x, scale, bias, epsilon=0.1)
    fields = {"scales": scale.tolist(), "bias": bias.tolist(), "epsilon": 0.1, "alpha": 0.2, "plugin_version": "3"}
    expect(y, "InstanceNormalization_TRT", x, relu=0, **fields)
    expect(np.where(y > 0, y, 0.2 * y), "InstanceNormalization_TRT", x, relu=1, **fields)
    y = normalised(x.reshape(2, 2, -1), 2, 0.1).reshape(x.shape) * scale[:, None, None] + bias[:, None, None]
    expect(y, "GroupNormalizationPlugin", x, scale, bias, eps=0.1, num_groups=2)


def test_the_plugins_of_bert(expect):
    x, skip, w = normal(3, 2, 4, 1, 1), normal(3, 2, 4, 1, 1), normal(4, 5)
    bias, gamma, beta = normal(3, 4, 1, 1)
    lists = {"bias": bias.ravel().tolist(), "gamma": gamma.ravel().tolist(), "beta": beta.ravel().tolist()}
    expect(standard("Gelu", x + bias, approximate="tanh"), "CustomGeluPluginDynamic", x, type_id=0, bias=lists["bias"])
    y = normalised(x + skip + bias, 2, 0) * gamma + beta
    expect(y, "CustomSkipLayerNormPluginDynamic", x, skip, type_id=0, ld=4, plugin_version="5", **lists)
    weights = onnx.numpy_helper.from_array(w)
    expect((x[..., 0, 0] @ w)[..., None, None], "CustomFCPluginDynamic", x, type_id=0, out_dims=5, W=weights)


def test_berts_embeddings_of_padded_and_packed_sequences(expect):
    tables = {"word": normal(9, 4), "token_type": normal(2, 4), "position": normal(6, 4)}
    gamma, beta = normal(2, 4)
    weights = {f"{name}_embeddings": table for name, table in tables.items()}
    weights |= {"layernorm_gamma": gamma, "layernorm_beta": beta}
    fields = {f"bert_embeddings_{name}": onnx.numpy_helper.from_array(value) for name, value in weights.items()}

    def embedded(words, segments, positions):
        total = tables["word"][words] + tables["token_type"][segments] + tables["position"][positions]
        return (normalised(total, -1, 0) * gamma + beta)[..., None, None]

    words, segments = np.int32([[1, 8], [0, 3], [5, 5]]), np.int32([[0, 1], [1, 1], [0, 0]])
    mask = np.int32([[1, 1], [1, 0], [1, 0]])
    results = [embedded(words, segments, np.arange(3)[:, None]), np.int32([[3], [1]])]
    expect(results, "CustomEmbLayerNormPluginDynamic", words, segments, mask, output_fp16=0, **fields)

    words, segments, bounds = words.ravel(), segments.ravel(), np.int32([0, 4, 4, 6])
    results = [embedded(words, segments, [0, 1, 2, 3, 0, 1]), np.zeros((), np.float16)]
    inputs = (words, segments, bounds, np.zeros(5, np.int32))
    expect(results, "CustomEmbLayerNormPluginDynamic", *inputs, plugin_version="4", **fields)


def self_attention(x, length):
    """Of one sequence, with two heads of size 3, whose first `length` tokens are keys."""
    q, k, v = x.reshape(-1, 2, 3, 3).transpose(2, 1, 0, 3)
    weights = softmax(q @ k[:, :length].swapaxes(1, 2) / np.sqrt(3), -1)
    return (weights @ v[:, :length]).swapaxes(0, 1).reshape(-1, 6, 1, 1)


def test_berts_attention_over_padded_and_packed_sequences(expect):
    op, sizes = "CustomQKVToContextPluginDynamic", {"type_id": 0, "hidden_size": 6, "num_heads": 2}
    x = normal(5, 2, 18, 1, 1)
    expect(np.stack([self_attention(x[:, i], 5) for i in range(2)], 1), op, x, has_mask=0, **sizes)
    masked = np.stack([self_attention(x[:, 0], 5), self_attention(x[:, 1], 2)], 1)
    expect(masked, op, x, np.int32([[5], [2]]), has_mask=1, plugin_version="4", **sizes)

    x, bounds = normal(7, 18, 1, 1), np.int32([0, 4, 4, 7])
    packed = np.concatenate([self_attention(x[:4], 4), self_attention(x[4:], 3)])
    options = {"has_mask": 1, "var_seqlen": 1, "plugin_version": "5", **sizes}
    expect(packed, op, x, np.float16(0), bounds, np.zeros(6, np.int32), **options)
    with pytest.raises(temper.Error, match="index"):
        expect(packed, op, x, np.float16(0), bounds, np.zeros(3, np.int32), **options)


def test_debertas_scores(expect):
    content, to_position, from_position = normal(2, 20, 20), normal(2, 20, 16), normal(2, 20, 16)
    expected = content.copy()
    for i, j in np.ndindex(20, 20):
        distance = abs(i - j)
        bucket = distance if distance <= 4 else int(np.ceil(np.log(distance / 4) / np.log(15 / 4) * 3)) + 4
        place = np.clip(np.sign(i - j) * bucket + 8, 0, 15)
        expected[:, i, j] += to_position[:, i, place] + from_position[:, j, place]
    expect(expected * 0.5, "DisentangledAttention_TRT", content, to_position, from_position, span=8, factor=0.5)


def test_attention_top_k_and_clip(expect):
    q, k, v, mask = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 4), normal(3, 5)
    weights = softmax(q @ k.swapaxes(1, 2) / 2 + mask, 2)
    expect([weights @ v, weights], "mmdeploy::ScaledDotProductAttentionTRT", q, k, v, mask)
    least = [np.sort(k, 1)[:, :2], np.argsort(k, 1)[:, :2].astype(np.int32)]
    expect(least, "TopkLastDim", k, type_id=0, k=2, is_largest=0, axis=1)
    expect(np.clip(q, -0.5, 1), "Clip_TRT", q, clipMin=-0.5, clipMax=1.0)


def test_the_layers_of_yolo_v2(expect):
    x = normal(2, 8, 4, 6)
    expected = np.zeros_like(x)
    for c, y, z in np.ndindex(8, 4, 6):
        offset, source = divmod(c, 2)
        expected[:, c, y, z] = x.reshape(2, 2, 8, 12)[:, source, 2 * y + offset // 2, 2 * z + offset % 2]
    expect(expected.reshape(2, 32, 2, 3), "Reorg_TRT", x, stride=2)

    x = normal(1, 2, 8, 2, 3)
    expected = x.copy()
    expected[:, :, [0, 1, 4]] = 1 / (1 + np.exp(-x[:, :, [0, 1, 4]]))
    expected[:, :, 5:] = softmax(x[:, :, 5:], 2)
    expect(expected.reshape(1, 16, 2, 3), "Region_TRT", x.reshape(1, 16, 2, 3), num=2, coords=4, classes=3)


def test_coordinate_channels_and_pillars(expect):
    x = normal(1, 2, 3, 3)
    expect(np.concatenate([x, np.mgrid[-1:2, -1:2][None]], 1), "CoordConvAC", x)

    features, counts = normal(2, 3, 4), np.int32([3, 1])
    cells = np.int32([[[0, 0, 1, 4], [0, 0, 0, 0], [0, 0, 1, 2]], [[1, 0, 0, 3], [1, 0, 0, 3], [1, 0, 1, 1]]])
    expected = np.zeros((2, 4, 2, 5))
    for n, pillar in itertools.product(range(2), range(3)):
        if pillar < counts[n]:
            expected[n, :, cells[n, pillar, 2], cells[n, pillar, 3]] = features[n, pillar]
    expect(expected, "PillarScatterPlugin", features, cells, counts, dense_shape=[2, 5])


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("trt::DequantizeLinear", [(4, 2), (2, 2)], {"axis": 0, "block_size": 2}, "is a placeholder"),
        ("trt::TRT_FP4DynamicQuantize", [(2, 24), ()], {}, "whole blocks cover 16 elements of an axis of 24"),
        ("Reorg_TRT", [(1, 4, 2, 2)], {"stride": 2, "plugin_version": "3"}, "but only 1 or 2 is there"),
        ("Reorg_TRT", [(1, 4, 2, 2)], {"stride": 2, "strides": 2}, "strides"),
        ("InstanceNormalization_TRT", [(1, 3, 2)], {"scales": [1.0], "bias": [0.0]}, "has 1 values, but needs 3"),
        ("TRTBicubicInterpolate", [(1, 1, 2, 2)], {"scale_factor": [1.5, 2.0]}, "must be two whole numbers"),
        ("MMCVMultiLevelRoiAlign", [(1, 5), (1, 1, 2, 2)], {"featmap_strides": [4.0, 8.0]}, "but 1 feature maps"),
    ],
)
def test_a_node_that_makes_no_sense_is_an_error(op, shapes, attributes, message):
    model, _ = model_of(op, [np.zeros(shape, np.float32) for shape in shapes], attributes)
    with pytest.raises(temper.Error, match=message):
        temper.build(model.SerializeToString(), device="cpu", time_budget=0)
