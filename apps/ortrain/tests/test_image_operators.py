"""Convolutions, pools, resizing, sampling and Fourier transforms, against onnxruntime."""

import numpy as np
import onnx
import pytest
from operator_checks import ByReference, Case, Input, check, each, evaluate, for_each, gradients

# The emitted graphs see these sizes as symbols, and `ortrain eval` as numbers.
LINE, IMAGE, VOLUME = "n=2, 2, w=7", "n=2, 2, h=5, w=4", "n=1, 2, d=3, h=4, w=3"
PLANE = "n=1, 1, h=5, w=4"
SAME = '"SAME_UPPER" "SAME_LOWER"'
REGIONS = [[0.3, 0.6, 6.1, 7.7], [-9.2, 1.3, 30.4, 4.1], [3.2, 2.2, 3.4, 2.9], [20.0, 20.0, 24.0, 26.0]]


def resize(attributes, scales=None, sizes=None, opset=19, x=PLANE):
    by = {"scales": scales} if scales else {"sizes": sizes}
    inputs = 'x, "", scales' if scales else 'x, "", "", sizes'
    return Case(f"y = Resize<{attributes}>({inputs})", opset, x=x, **by)


def coordinates(name):
    return f'coordinate_transformation_mode="{name}"'


# fmt: off
CONVOLUTIONS = [
    Case("y = Conv(x, w, b)", 7, x=IMAGE, w="3, 2, 2, 3", b="3"),
    Case("y = Conv<strides=[3], dilations=[2], pads=[1, 2], group=2>(x, w)", x=LINE, w="4, 1, 2"),
    Case("y = Conv<strides=[1, 2, 1], pads=[1, 0, 0, 0, 1, 1]>(x, w)", x=VOLUME, w="2, 2, 2, 2, 2"),
    *each(f'{SAME} "VALID"', "y = Conv<auto_pad=OP, strides=[2, 3]>(x, w)", x=IMAGE, w="1, 2, 2, 4"),
    Case("y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 1]>(x, w, b)",
         x=PLANE, w="1, 2, 3, 2", b="2"),
    Case("y = ConvTranspose<group=2, dilations=[2], strides=[2]>(x, w)", x=LINE, w="2, 2, 3"),
    Case("y = ConvTranspose<strides=[2, 1, 1]>(x, w)", x=VOLUME, w="2, 1, 2, 1, 2"),
    *each(SAME, "y = ConvTranspose<auto_pad=OP, strides=[2, 2]>(x, w)", x=PLANE, w="1, 1, 3, 4"),
    Case("y = ConvTranspose<output_shape=[8, 10], strides=[2, 2]>(x, w)", x=PLANE, w="1, 1, 3, 3"),
    Case("y = Col2Im<strides=[2, 1], pads=[1, 0, 0, 1], dilations=[1, 2]>(x, image, block)",
         x="n=2, 8, 6", image=[4, 4], block=[2, 2]),
    Case("y = DeformConv<pads=[1, 0, 0, 1], strides=[2, 1], group=2, offset_group=2>(x, w, offsets, b, mask)",
         22, x="n=2, 4, h=3, w=2", w="2, 2, 2, 2", offsets=Input("n=2, 16, 2, 2", low=0.05, high=0.95),
         b="2", mask="n=2, 8, 2, 2"),
]

POOLS = [
    Case("y = MaxPool<kernel_shape=[2], strides=[2]>(x)", 7, x=LINE),
    Case("y, i = MaxPool<kernel_shape=[2, 2], dilations=[2, 1], pads=[1, 1, 0, 1]>(x)", x=IMAGE),
    Case("y, i = MaxPool<kernel_shape=[2, 2, 2], storage_order=1>(x)", x=VOLUME),
    Case("y, i = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)", x=IMAGE),
    *each(SAME, "y, i = MaxPool<kernel_shape=[3, 3], strides=[2, 2], auto_pad=OP>(x)", x=IMAGE),
    Case("y = MaxPool<kernel_shape=[2], pads=[1, 1]>(x)", x=Input("1, 1, 3", np.int8([-128, -5, -9]))),
    # The last window along the height would start in the padding.
    *each("0 1", "y = AveragePool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1,"
          "count_include_pad=OP>(x)", x=IMAGE),
    *each("0 1", 'y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER",'
          "count_include_pad=OP>(x)", x=IMAGE),
    Case("y = AveragePool<kernel_shape=[2, 2, 1], dilations=[1, 2, 1], pads=[1, 1, 0, 0, 0, 0]>(x)",
         x=VOLUME),
    Case("y = AveragePool<kernel_shape=[3], strides=[2]>(x)", 7, x=LINE),
    *each("1 2 3", "y = LpPool<p=OP, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1]>(x)", x=IMAGE),
    *each("GlobalAveragePool GlobalMaxPool GlobalLpPool<p=3>", "y = OP(x)", x=IMAGE),
    Case("m, i = MaxPool<kernel_shape=[2], strides=[2]>(x)"
         " y = MaxUnpool<kernel_shape=[2], strides=[2]>(m, i)",
         x="n=2, 2, w=6"),
    Case("m, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) s = Shape(x)"
         "y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(m, i, s)", x=IMAGE),
    Case("y = LRN<size=3, alpha=0.5, beta=0.6, bias=1.5>(x)", x="n=2, 5, h=2, w=2"),
]

RESIZES = [
    *each('"nearest" "linear"', "y = Upsample<mode=OP, scales=[1.0, 1.0, 2.0, 1.5]>(x)", 7, x=PLANE),
    Case("y = Upsample(x, scales)", 9, x=PLANE, scales=[1.0, 2.0, 3.0, 1.0]),
    *each('"nearest" "linear"', "y = Resize<mode=OP>(x, scales)", 10, x=PLANE, scales=[1.0, 1.0, 0.6, 1.7]),
    Case(f"y = Resize<{coordinates('tf_half_pixel_for_nn')}>(x, roi, none, sizes)", 11, x=PLANE,
         roi=np.zeros(0, "f4"), none=np.zeros(0, "f4"), sizes=[1, 1, 3, 7]),
    resize('mode="nearest"', [1.0, 1.0, 2.0, 3.0]),
    resize('mode="nearest"', [1.0, 0.7], x="1, w=10"),
    *(resize(f'nearest_mode="{mode}", {coordinates("asymmetric")}', [1.0, 1.0, 2.0, 0.8])
      for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    *(resize(f'mode="linear", {coordinates(name)}', [1.0, 1.0, 1.5, 0.3])
      for name in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric")),
    resize('mode="linear"', [1.0, 1.0, 2.0, 0.5, 1.5], x=VOLUME),
    # With several channels, which go last while the work is done, unless they are last or resized themselves.
    *(resize(f'mode="{mode}"', [1.0, 1.0, 2.0, 2.0], x=IMAGE) for mode in ("nearest", "linear", "cubic")),
    # These are transposed convolutions where the sizes are known.
    resize('mode="linear"', [1.0, 1.0, 2.0, 4.0], x="n=2, 3, 1, 3"),
    resize(f'mode="linear", {coordinates("pytorch_half_pixel")}', [1.0, 1.0, 6.0], x="n=2, 2, 5"),
    resize('mode="linear"', [1.0, 1.0, 2.0, 1.0, 2.0], x="n=1, 2, 3, h=2, 2"),
    resize('mode="linear"', [1.0, 2.0, 1.5, 1.0], x="n=2, h=3, w=4, 2"),
    resize('mode="nearest"', [2.0, 1.5, 1.0, 0.5], x=IMAGE),
    resize('mode="linear", antialias=1', [1.0, 1.0, 1.0, 0.2], x="n=2, 2, h=2, w=15"),
    resize('mode="cubic"', sizes=[1, 1, 8, 3]),
    resize('mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1', [1.0, 1.0, 0.8, 2.0]),
    *(resize(f'mode="{mode}", antialias=1', sizes=[1, 1, 2, 3]) for mode in ("linear", "cubic")),
    *(resize(f'mode="linear", axes=[3, 2], keep_aspect_ratio_policy="{policy}"', sizes=[7, 3])
      for policy in ("stretch", "not_larger", "not_smaller")),
    Case(f'y = Resize<mode="linear", {coordinates("tf_crop_and_resize")}, extrapolation_value=9.0>'
         '(x, roi, "", sizes)', x=PLANE, roi=[0, 0, 0.3, -0.4, 1, 1, 1.2, 0.9], sizes=[1, 1, 3, 5]),
    # To the size of another image, as in a U-Net; and by a ratio of sizes, as old exporters write that.
    Case('s = Shape(like) y = Resize<mode="linear">(x, "", "", s)', x=PLANE, like="n=1, 1, a=7, b=9",
         wrt=["x"]),
    Case("s = Shape(x) f = Cast<to=1>(s) scales = Div(wanted, f) y = Resize(x, scales)", 10,
         x="1, 1, h=4, w=2", wanted=[1.0, 1.0, 6.0, 8.0]),
]

SAMPLINGS = [
    *(Case(f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, grid)', 20,
           x="n=2, 2, h=3, w=4", grid=Input("n=2, a=2, b=3, 2", low=-1.81, high=1.93))
      for mode, padding, aligned in [
          ("linear", "zeros", 0), ("linear", "border", 1), ("linear", "reflection", 0),
          ("nearest", "zeros", 1), ("nearest", "reflection", 1),
          ("cubic", "zeros", 1), ("cubic", "border", 0), ("cubic", "reflection", 1)]),
    Case('y = GridSample<mode="bilinear">(x, grid)', 16, x=PLANE, grid=Input("n=1, 2, 2, 2", low=-1, high=1)),
    Case("y = GridSample(x, grid)", 20, x=VOLUME, grid=Input("n=1, 2, 1, 2, 3", low=-1.1, high=1.2)),
    *each("0 1", "s = Shape(x) y = AffineGrid<align_corners=OP>(theta, s)", 20, theta="n=2, 2, 3", x=IMAGE,
          wrt=["theta"]),
    Case("y = AffineGrid(theta, size)", 20, theta="1, 3, 4", size=[1, 1, 2, 3, 2]),
    *(Case(f'y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3,'
           "spatial_scale=0.5>(x, regions, which)", opset, x=IMAGE, regions=Input("r=4, 4", REGIONS),
           which=Input("r=4", [1, 0, 0, 1]), wrt=wrt)
      for mode, ratio, opset, wrt in [
          ("avg", 2, 16, ["x"]), ("avg", 0, 16, ["x"]), ("avg", 0, 10, ["x"]), ("max", 2, 10, ["x"]),
          ("max", 0, 16, ["x"])]),
    Case("y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, regions)", x=IMAGE, wrt=["x"],
         regions=Input("r=4, 5", [[i % 2, *region] for i, region in enumerate(REGIONS)])),
]

TRANSFORMS = [
    Case("y = DFT(x)", 17, x="n=2, t=5, 2, 1"),
    Case("y = DFT<inverse=1>(x)", 20, x="n=2, t=6, 2"),
    Case("y = DFT<onesided=1>(x, length, axis)", 20, x="n=2, t=5, 2, 1", length=8, axis=1),
    Case("y = DFT<axis=2>(x, length)", 17, x="n=1, 2, t=7, 2", length=4),
    ByReference("y = DFT<inverse=1, onesided=1>(x)", 20, x="n=2, t=4, 2"),
    Case("y = STFT(x, step, window)", 17, x="n=2, t=13, 1", step=3, window="4"),
    Case('y = STFT<onesided=0>(x, step, "", length)', 17, x="n=1, t=9, 1", step=2, length=4),
]
# fmt: on


@for_each(CONVOLUTIONS + POOLS + RESIZES + SAMPLINGS + TRANSFORMS)
def test_results_and_gradients(case, ortrain, tmp_path):
    check(case, ortrain, tmp_path)


def test_a_resize_spreads_a_nan_only_to_its_neighbours(ortrain, tmp_path):
    case = resize('mode="linear"', [1.0, 1.0, 2.0, 2.0], x="1, 2, 7, 7")
    case.feeds["x"][0, 1, 3, 3] = np.nan
    model, results = case.run()
    y = evaluate(ortrain, tmp_path, model, case.feeds)["y"]
    assert np.isnan(y).sum() == 4 * 4
    np.testing.assert_allclose(y, results[0], rtol=1e-5, atol=1e-6)


def check_gradient(name, expected, case, ortrain, folder):
    model, results = case.run()
    for found in gradients(ortrain, folder, model, case.feeds, [name], np.ones_like(results[0])):
        assert found[name].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("operator", "values", "expected"),
    [
        ("GlobalMaxPool", [2.0, 2.0, 1.0], [0.5, 0.5, 0]),
        ("MaxPool<kernel_shape=[3]>", [2.0, 2.0, 1.0], [1, 0, 0]),
        ("LpPool<kernel_shape=[3]>", [0.0, 0.0, 0.0], [0, 0, 0]),
    ],
)
def test_ties_and_zeros_have_pytorchs_gradients(operator, values, expected, ortrain, tmp_path):
    case = Case(f"y = {operator}(x)", x=Input("1, 1, 3", values))
    check_gradient("x", expected, case, ortrain, tmp_path)


def test_offsets_that_start_at_zero_can_learn(ortrain, tmp_path):
    image = np.float32([[[[1, 4], [11, 20]]]])
    offsets = Input("1, 2, 1, 1", [0.0, 0.0])
    case = Case("y = DeformConv<strides=[2, 2]>(x, w, o)", 22, x=image, w=[[[[1.0]]]], o=offsets)
    check_gradient("o", [10, 3], case, ortrain, tmp_path)


@pytest.mark.parametrize("length", [1000, 1031])
def test_a_long_transform_is_numpys(length, ortrain, tmp_path):
    case = Case("y = DFT<onesided=1>(x)", 20, x=f"2, {length}, 1")
    y = evaluate(ortrain, tmp_path, case.run()[0], case.feeds)["y"]
    expected = np.fft.rfft(case.feeds["x"][..., 0].astype("f8"))
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=2e-4)


# fmt: off
MISTAKES = [
    (Case("y = Conv<strides=[0, 1]>(x, w)", x=IMAGE, w="1, 2, 1, 1"), 2, "'strides' must lie between"),
    (Case("y = Conv(x, w)", x=IMAGE, w="1, 3, 1, 1"), 2, "has 2 channels"),
    (Case('y = Conv<auto_pad="SAME">(x, w)', x=IMAGE, w="1, 2, 1, 1"), 3, "'auto_pad' is 'SAME'"),
    (Case("y = MaxPool<kernel_shape=[9, 1]>(x)", x="1, 1, 5, 4"), 2, "the window spans 9"),
    (Case("y = MaxPool<kernel_shape=[2, 2], shuffle=1>(x)", x=IMAGE), 3, "the attribute 'shuffle'"),
    (resize('mode="area"', [1.0, 1.0, 2.0, 2.0]), 3, "'mode' is 'area'"),
    (resize('mode="linear"', [1.0, 1.0, 0.0, 2.0]), 2, "cannot scale by 0"),
    (resize('mode="linear"', "4"), 3, "depends on the data in 'scales'"),
]
# fmt: on


@pytest.mark.parametrize(("case", "status", "words"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_a_mistake_names_its_node(case, status, words, ortrain, tmp_path):
    model = case.model()
    model.graph.node[0].name = "culprit"
    onnx.save(model, tmp_path / "model.onnx")
    message = ortrain("build-grad", "model.onnx", "--loss", "none", "--wrt", "x", status=status).stderr
    assert "culprit" in message
    assert words in message
