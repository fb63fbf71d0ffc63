import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cellvigil import CellvigilError
from cellvigil.sources.recording import read_frames

MOVIE = np.random.default_rng(0).integers(0, 256, (12, 20, 30), dtype=np.uint8)


def read(path, pattern=None):
    return list(read_frames(path, pattern))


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
    "name", ["{c}_t{t}", "channel00{n}_time00{t}", "t{t}xy{n}", "t{t}_z{n}", "plate_B{n}_t{t}", "run_w1_s{n}_t{t}"]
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


def test_a_stray_image_is_not_taken_for_a_time_point(tmp_path):
    for name in ("overview", "t0", "t1"):
        tifffile.imwrite(tmp_path / f"{name}.tif", MOVIE[0])
    with pytest.raises(CellvigilError, match="mixes several series"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("{p}_{c}_t{t}.TIF", "{position}_{channel}_t{time}.tif"),
        ("plate 1/{p}/{c}-{t:03}.png", r"plate*\{Position}\{channel}-{frame}"),
        ("HC_{c}_{p}_00d{h:02}h{m:02}m.tif", "*_{channel}_{position}_{days}d{hours}h{minutes}m.tif"),
    ],
)
def test_a_pattern_names_position_channel_and_time(tmp_path, name, pattern):
    for t, image in enumerate(MOVIE):
        for p, c, plane in (("B10", "P", ~image), ("B2", "P", image), ("B2", "R", image // 2)):
            path = tmp_path / name.format(p=p, c=c, t=t, h=t // 2, m=t % 2 * 30)
            path.parent.mkdir(parents=True, exist_ok=True)
            imagecodecs.imwrite(path, plane, codec=path.suffix[1:].lower().replace("tif", "tiff"))
    frames = read(tmp_path, pattern)
    assert [(f.stamp.label, f.stamp.frame) for f in frames] == [(p, t) for t in range(12) for p in ("B2", "B10")]
    np.testing.assert_array_equal(pixels(frames[::2], "R"), MOVIE // 2)
    np.testing.assert_array_equal(pixels(frames[1::2], "P"), ~MOVIE)
    assert (frames[-1].stamp.time_s, frames[0].interval_s) == ((19800, 1800) if "days" in pattern else (None, None))


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        ("*_t{time}.tif", "cannot tell .*a_t0.tif from .*b_t0.tif"),
        ("{well}_t{time}.tif", "unknown part, {well}"),
        ("{position}.tif", "where the time is"),
        ("{time}.png", "matches --pattern"),
    ],
)
def test_a_pattern_that_does_not_settle_the_names_is_refused(tmp_path, pattern, complaint):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}_t0.tif", MOVIE[0])
    with pytest.raises(CellvigilError, match=complaint):
        read(tmp_path, pattern)


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_plate(tmp_path, version):
    data = np.random.default_rng(1).integers(0, 4096, (2, 3, 2, 3, 8, 9), dtype=np.uint16)  # p, t, c, z
    units = {"t": "minute", "c": "", "z": "micrometer", "y": "nanometer", "x": "nanometer"}
    finest = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [5, 1, 2, 650, 650]}]}
    about = {
        "multiscales": [{"axes": [{"name": name, "unit": unit} for name, unit in units.items()], "datasets": [finest]}],
        "omero": {"channels": [{"label": "GFP"}, {"label": "Phase"}]},
    }
    plate = zarr.open_group(tmp_path / "plate.ome.zarr", mode="w", zarr_format=version)
    for well, position in zip(("B/2/0", "B/10/0"), data, strict=True):
        plate.create_group(well, attributes={"ome": about} if version == 3 else about).create_array("0", data=position)
    frames = read(tmp_path / "plate.ome.zarr")
    assert [(f.stamp.label, f.pixel_size_um, f.interval_s) for f in frames[:2]] == [
        (label, pytest.approx(0.65), 300) for label in ("B2_0", "B10_0")
    ]
    np.testing.assert_array_equal(pixels(frames[1::2], "Phase"), data[1, :, 1, 1])


def test_a_jpeg_that_is_cut_short_is_not_padded(tmp_path):
    (tmp_path / "0.jpg").write_bytes(imagecodecs.jpeg_encode(MOVIE.reshape(80, 90))[:3000])
    assert "truncated" in read(tmp_path)[0].missing[1]


@pytest.mark.parametrize("suffix", ["tif", "bmp"])
def test_an_image_above_the_limit_is_refused_before_it_is_allocated(tmp_path, suffix):
    path = tmp_path / f"0.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(path, MOVIE[0], metadata=None)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength"):
                tiff.pages[0].tags[tag].overwrite(60000)
    else:
        whole = imagecodecs.bmp_encode(MOVIE[0])
        path.write_bytes(whole[:18] + struct.pack("<2i", 60000, 60000) + whole[26:])
    tracemalloc.start()
    (frame,) = read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "limit" in frame.missing[1]
    assert peak < 10**8


def test_time_as_the_last_axis_is_not_read_as_thin_frames(tmp_path):
    tifffile.imwrite(tmp_path / "movie.tif", np.ones((288, 320, 8), np.uint8), photometric="minisblack")
    with pytest.raises(CellvigilError, match="Cannot tell time"):
        read(tmp_path / "movie.tif")
