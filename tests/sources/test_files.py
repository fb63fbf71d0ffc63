import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from cellvigil import CellvigilError
from cellvigil.sources.files import open_recording

MOVIE = np.random.default_rng(0).integers(0, 256, (12, 20, 30), dtype=np.uint8)


def read(path):
    with open_recording(path) as recording:
        frames = list(recording)
        assert len(frames) == len(recording)
        return frames


def pixels(frames, channel="0"):
    return np.array([frame.channels[channel] for frame in frames])


def as_rgb(image):
    return np.stack([image] * 3, axis=-1)


FILES = {
    "unpadded numbers": lambda f, t, image: tifffile.imwrite(f / f"µ cells {t}.TIF", image),
    "mixed case": lambda f, t, image: tifffile.imwrite(f / f"{'tT'[t % 2]}{t}.tif", image),
    "clock times": lambda f, t, image: tifffile.imwrite(f / f"B2_1_00d{t // 2:02}h{t % 2 * 30:02}m.tiff", image),
    "16 bits, LZW": lambda f, t, image: tifffile.imwrite(f / f"{t}.tif", image.astype(">u2"), compression="lzw"),
    "grey as RGB": lambda f, t, image: tifffile.imwrite(f / f"{t}.tif", as_rgb(image)),
    "planar RGB": lambda f, t, image: tifffile.imwrite(
        f / f"{t}.tif", [image] * 3, photometric="rgb", planarconfig="separate"
    ),
    "z-stacks": lambda f, t, image: tifffile.imwrite(
        f / f"{t}.tif", np.array([~image, image, ~image]), imagej=True, metadata={"axes": "ZYX"}
    ),
    "PNG": lambda f, t, image: imagecodecs.imwrite(f / f"{t}.png", image),
    "RGBA PNG": lambda f, t, image: imagecodecs.imwrite(f / f"{t}.png", np.dstack([as_rgb(image), image * 0 + 255])),
    "BMP": lambda f, t, image: imagecodecs.imwrite(f / f"{t}.bmp", as_rgb(image)),
}


@pytest.mark.parametrize("write", FILES.values(), ids=FILES)
def test_a_folder_gives_its_images_in_natural_order(tmp_path, write):
    for frame, image in enumerate(MOVIE):
        write(tmp_path, frame, image)
    for clutter in ("Thumbs.db", "._0.tif", "notes.txt"):
        (tmp_path / clutter).write_text("not an image")
    np.testing.assert_array_equal(pixels(read(tmp_path)), MOVIE)


STACKS = {
    "plain": lambda path: tifffile.imwrite(path, MOVIE, metadata=None),
    "shaped": lambda path: tifffile.imwrite(path, MOVIE, compression="zlib"),
    "page by page": lambda path: [tifffile.imwrite(path, image, append=True) for image in MOVIE],
    "RGB": lambda path: tifffile.imwrite(path, as_rgb(MOVIE)),
    "ImageJ frames": lambda path: tifffile.imwrite(path, MOVIE, imagej=True, metadata={"axes": "TYX"}),
    "ImageJ slices": lambda path: tifffile.imwrite(path, MOVIE, imagej=True, metadata={"axes": "ZYX"}),
    "ImageJ over 4 GB": lambda path: tifffile.imwrite(
        path, MOVIE, imagej=True, truncate=True, metadata={"axes": "TYX"}
    ),
}


@pytest.mark.parametrize("write", STACKS.values(), ids=STACKS)
def test_a_multi_page_tiff_is_a_movie(tmp_path, write):
    write(tmp_path / "movie.tif")
    np.testing.assert_array_equal(pixels(read(tmp_path / "movie.tif")), MOVIE)


@given(st.permutations("TCZ"), st.integers(1, 4))
def test_ome_axes_in_any_order_with_positions_and_calibration(tmp_path_factory, order, planes):
    data = np.random.default_rng(1).integers(0, 4096, (2, 3, 2, planes, 8, 9), dtype=np.uint16)  # p, t, c, z
    path = tmp_path_factory.mktemp("ome") / "plate.ome.tif"
    with tifffile.TiffWriter(path) as writer:
        for name, position in zip(("A1", "B2"), data, strict=True):
            about = {"axes": "".join(order) + "YX", "Name": name, "Channel": {"Name": ["GFP", "Phase"]}}
            about |= {"PhysicalSizeX": 650, "PhysicalSizeXUnit": "nm", "TimeIncrement": 5, "TimeIncrementUnit": "min"}
            writer.write(position.transpose(*map("TCZ".index, order), 3, 4), photometric="minisblack", metadata=about)
    frames = read(path)
    assert [(f.stamp.field, f.stamp.label, f.stamp.frame) for f in frames[:3]] == [
        ("p0", "A1", 0),
        ("p1", "B2", 0),
        ("p0", "A1", 1),
    ]
    assert (frames[0].pixel_size_um, frames[0].interval_s) == (pytest.approx(0.65), 300)
    np.testing.assert_array_equal(pixels(frames[1::2], "Phase"), data[1, :, 1, planes // 2])


def test_imagej_calibration_is_read_and_a_printers_resolution_is_not(tmp_path):
    about = {"axes": "TYX", "unit": "micron", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "fiji.tif", MOVIE, imagej=True, resolution=(2, 2), metadata=about)
    tifffile.imwrite(tmp_path / "print.tif", MOVIE, resolution=(72, 72))
    found = [(f.pixel_size_um, f.interval_s) for f in (read(tmp_path / name)[0] for name in ("fiji.tif", "print.tif"))]
    assert found == [(0.5, 120), (None, None)]


def test_sub_folders_are_positions(tmp_path):
    for name in ("well 10", "well 2"):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "0.tif", MOVIE[0])
    assert [(f.stamp.field, f.stamp.label) for f in read(tmp_path)] == [("p0", "well 2"), ("p1", "well 10")]


def test_a_damaged_image_keeps_its_place(tmp_path):
    for frame in range(3):
        tifffile.imwrite(tmp_path / f"{frame}.tif", MOVIE[frame])
    (tmp_path / "1.tif").write_bytes((tmp_path / "1.tif").read_bytes()[:400])
    assert [frame.missing and frame.missing[0] for frame in read(tmp_path)] == [None, "rejected", None]


@pytest.mark.parametrize(
    "name", ["{c}_t{t}", "img_channel00{n}_time00{t}", "t{t}xy{n}", "t{t}_z{n}", "plate_B{n}_t{t}", "run_w1_s{n}_t{t}"]
)
def test_several_series_in_one_folder_are_refused(tmp_path, name):
    for number, channel in enumerate(("phase", "red"), start=1):
        for frame in range(2):
            tifffile.imwrite(tmp_path / f"{name.format(c=channel, n=number, t=frame)}.tif", MOVIE[0])
    with pytest.raises(CellvigilError, match="mixes several series"):
        read(tmp_path)


def test_unnamed_axes_are_not_guessed(tmp_path):
    tifffile.imwrite(tmp_path / "odd.tif", MOVIE.reshape(6, 2, 20, 30), photometric="minisblack")
    with pytest.raises(CellvigilError, match="Cannot tell time from channel"):
        read(tmp_path / "odd.tif")


@pytest.mark.parametrize(
    "names",
    [["overview", "t0", "t1"], [f"img_00000000{t}_Phase_00{z}" for t in range(2) for z in range(2)]],
    ids=["a stray image", "Micro-Manager 1.4 z-stacks"],
)
def test_other_images_are_not_taken_for_time_points(tmp_path, names):
    for name in names:
        tifffile.imwrite(tmp_path / f"{name}.tif", MOVIE[0])
    with pytest.raises(CellvigilError, match="mixes several series"):
        read(tmp_path)
