"""Micro-Manager Studio's files. The names of cases are those of public reports against it and its readers."""

import gzip
import shutil
from functools import partial
from itertools import count, product

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from cellvigil import CellvigilError
from cellvigil.simulation.studio import FileStudio, NdTiffStudio, StackStudio
from cellvigil.sources.gathering import Gathering
from cellvigil.sources.layouts.detection import detect
from cellvigil.sources.recording import read_frames

PLANES = np.random.default_rng(0).integers(1, 4096, (4, 2, 2, 12, 16), dtype=np.uint16)  # t, p, c
STUDIOS = {
    "stacks": StackStudio,
    "stacks, split within a time point": partial(StackStudio, file_bytes=2500),
    "NDTiff": NdTiffStudio,
    "files": FileStudio,
    "files of 1.4": partial(FileStudio, version=1),
}
each_studio = pytest.mark.parametrize("make", STUDIOS.values(), ids=STUDIOS)


def begin(make, folder, **more):
    return make(folder / "HeLa é_1", **{"times": 4, "labels": ("Pos10", "Pos9"), "channels": ("BF", "GFP")} | more)


def save(studio, planes):
    for at in planes:
        studio.save(PLANES[at], *at)


class Reader:
    """Follows a folder on a clock of its own."""

    def __init__(self, folder):
        self.folder, self.gathering, self.clock, self.frames = folder, None, count(0, 0.01), []

    def look(self, after_s=0):
        self.clock = count(next(self.clock) + after_s, 0.01)
        if self.gathering is None and (layout := detect(self.folder)):
            self.gathering = Gathering(layout, finished=False)
        for now in [next(self.clock), next(self.clock)] if self.gathering else []:
            self.gathering.scan(now)
            self.frames += iter(partial(self.gathering.take, now), None)
        return [(frame.number, frame.place, frame.shot and tuple(frame.shot.channels)) for frame in self.frames]

    def check_pixels(self):
        for frame in self.frames:
            for name, image in frame.shot.channels.items() if frame.shot else ():
                np.testing.assert_array_equal(image, PLANES[frame.number, frame.place, ("BF", "GFP").index(name)])


@each_studio
def test_a_frame_is_given_as_soon_as_it_is_whole_and_never_before(make, tmp_path):
    studio = begin(make, tmp_path)
    reader, whole = Reader(studio.folder), []
    for t, p, c in np.ndindex(4, 2, 2):
        for _ in studio.saving(PLANES[t, p, c], t, p, c):
            assert reader.look() == whole
        whole += [(t, p, ("BF", "GFP"))] * c
        assert reader.look() == whole
    reader.check_pixels()
    assert reader.gathering.has_met_its_plan
    assert not reader.gathering.layout.is_closed
    studio.close()
    reader.look()
    assert reader.gathering.layout.is_closed


@each_studio
def test_labels_times_and_calibration_come_from_metadata_that_is_not_utf_8(make, tmp_path):
    save(studio := begin(make, tmp_path), np.ndindex(4, 2, 2))
    frames = list(read_frames(studio.folder))
    last = frames[-1]
    assert [(f.stamp.field, f.stamp.label) for f in frames[:2]] == [("p0", "Pos10"), ("p1", "Pos9")]
    assert (last.stamp.time_s, last.stamp.acquired_at) == (1800, studio.began_at + 1800)
    assert (last.pixel_size_um, last.interval_s, last.channel_names) == (1.3, 600, ("BF", "GFP"))


@each_studio
def test_an_aborted_run_is_not_filled_up_to_its_plan(make, tmp_path):
    save(studio := begin(make, tmp_path), list(np.ndindex(4, 2, 2))[:7])
    studio.close()
    assert [len(frame.channels) for frame in read_frames(studio.folder)] == [2, 2, 2, 1]


@each_studio
def test_a_pixel_size_of_zero_is_unknown_and_an_interval_of_zero_is_measured(make, tmp_path):
    studio = begin(make, tmp_path, pixel_size_um=0, interval_s=0)
    studio.interval_s = 44.7
    save(studio, np.ndindex(1, 2, 2))
    reader = Reader(studio.folder)
    assert not reader.look()
    save(studio, product([1], [0], [0, 1]))
    assert len(reader.look()) == 3
    assert (reader.gathering.interval_s, next(read_frames(studio.folder)).pixel_size_um) == (45, None)


@each_studio
def test_a_position_that_first_appears_late_keeps_its_id_and_its_time(make, tmp_path):
    save(studio := begin(make, tmp_path), [at for at in np.ndindex(3, 2, 2) if at[:2] != (0, 0)])
    assert [(f.stamp.frame, f.stamp.field) for f in read_frames(studio.folder)][:2] == [(0, "p1"), (1, "p0")]


@each_studio
def test_a_frame_whose_plane_the_camera_dropped_times_out(make, tmp_path):
    save(studio := begin(make, tmp_path), [(0, 0, 0)])
    reader = Reader(studio.folder)
    assert not reader.look()
    assert reader.look(after_s=20) == []  # the user may have paused
    assert reader.look(after_s=400) == [(0, 0, ("BF",))]


@pytest.mark.parametrize("make", [StackStudio, NdTiffStudio, FileStudio])
def test_positions_with_the_same_label_stay_apart(make, tmp_path):
    save(studio := begin(make, tmp_path, labels=("Default", "Default")), np.ndindex(1, 2, 2))
    frames = list(read_frames(studio.folder))
    assert [(f.stamp.field, f.stamp.label) for f in frames] == [("p0", "Default"), ("p1", "Default")]
    np.testing.assert_array_equal([f.channels["BF"] for f in frames], PLANES[0, :, 0])


def test_a_plane_whose_json_is_cut_short_is_given_up_once_a_later_one_is_whole(tmp_path):
    studio = begin(StackStudio, tmp_path, channels=("BF",), labels=("Pos0",))
    save(studio, [(0, 0, 0)])
    (path,) = studio.folder.iterdir()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().rindex(b"}"))
        file.write(b"\0")
    reader = Reader(studio.folder)
    reader.look()
    assert not reader.look(after_s=3600)
    save(studio, [(1, 0, 0)])
    assert reader.look() == [(0, 0, None), (1, 0, ("BF",))]


def test_one_stack_stands_for_its_acquisition_among_others(tmp_path):
    save(studio := begin(StackStudio, tmp_path), np.ndindex(1, 2, 2))
    first = next(studio.folder.iterdir())
    shutil.copy(first, studio.folder / "other_MMStack_Pos0.ome.tif")
    assert len(list(read_frames(first))) == 2
    with pytest.raises(CellvigilError, match="several acquisitions"):
        next(read_frames(studio.folder))
    with pytest.raises(CellvigilError, match="holds whole acquisitions"):
        next(read_frames(tmp_path))


def test_too_many_positions_are_refused(tmp_path):
    save(studio := begin(StackStudio, tmp_path, labels=["A"] * 10_001), [(0, 0, 0)])
    with pytest.raises(CellvigilError, match="limit of 10,000"):
        next(read_frames(studio.folder))


@each_studio
@given(data=st.data())
def test_a_damaged_file_gives_frames_or_a_message(make, tmp_path_factory, data):
    save(studio := begin(make, tmp_path_factory.mktemp("damaged")), np.ndindex(2, 2, 2))
    path = data.draw(st.sampled_from(sorted(path for path in studio.folder.rglob("*") if path.is_file())))
    whole = path.read_bytes().rstrip(b"\0")
    at, noise = data.draw(st.integers(0, len(whole))), data.draw(st.sampled_from([b"\xff" * 4, b"\0" * 8, b"\x7f"]))
    path.write_bytes(whole[:at] + (noise + whole[at + len(noise) :]) * data.draw(st.booleans()))
    try:
        frames = list(read_frames(studio.folder))
    except CellvigilError:
        return
    assert all(bool(frame.channels) != bool(frame.missing) for frame in frames)
    assert all(image.nbytes <= 2**17 for frame in frames for image in frame.channels.values())


def test_a_plain_image_is_waited_for_while_it_is_short_or_padded(tmp_path):
    tifffile.imwrite(tmp_path / "t0.tif", PLANES[0, 0, 0])
    tifffile.imwrite(tmp_path / "t1.tif", PLANES[1, 0, 0])
    whole, reader = (tmp_path / "t1.tif").read_bytes(), Reader(tmp_path)
    for part in (b"", whole[:-100], whole[:-100] + bytes(100)):
        (tmp_path / "t1.tif").write_bytes(part)
        reader.look()
        assert len(reader.look(after_s=100)) == 1
    (tmp_path / "t1.tif").write_bytes(whole)
    assert len(reader.look()) == 2
    np.testing.assert_array_equal(reader.frames[1].shot.channels["0"], PLANES[1, 0, 0])


def test_a_folder_that_is_copied_in_any_order_is_read_in_order_and_a_later_stray_is_left_out(tmp_path, caplog):
    reader = Reader(tmp_path)
    for t in (2, 0, 3, 1):
        tifffile.imwrite(tmp_path / f"t{t}.tif", PLANES[t, 0, 0])
        assert not reader.look(after_s=0.6)
    tifffile.imwrite(tmp_path / "whole well.tif", PLANES[0, 1, 0])
    reader.look(after_s=11)
    np.testing.assert_array_equal([frame.shot.channels["0"] for frame in reader.frames], PLANES[:, 0, 0])
    assert "whole well.tif is left out" in caplog.text


@pytest.fixture(scope="module")
def samples(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for path in (real_data / "micro-manager").rglob("*.*"):
        copy = folder / str(path.relative_to(real_data / "micro-manager")).removesuffix(".gz")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    return folder


def all_planes(folder):
    return {
        (entry.place, entry.moment, entry.channel, entry.z): entry.read().channels[entry.channel]
        for entry in detect(folder).scan(0)
    }


@pytest.mark.parametrize(
    "name", ["stack-done", "single-done", "nd-done", "stack-abort", "stack-open", "single-open", "nd-open"]
)
def test_samples_from_studios_own_writers(samples, name):
    true = list(np.ndindex(3, 2, 2))[: 12 if name.endswith("done") else 7]
    frames = list(read_frames(samples / f"written-{name}"))
    found = [(f.stamp.frame, f.stamp.label, c, set(f.channels[c].flat)) for f in frames for c in f.channels]
    assert found == [(t, f"Pos{p}", ("BF", "GFP")[c], {1 + 10 * t + 2 * p + c}) for t, p, c in true]
    assert {(f.pixel_size_um, f.interval_s, f.channels["BF"].shape) for f in frames} == {(0.65, 300, (256, 256))}
    layout = detect(samples / f"written-{name}")
    list(layout.scan(0))
    assert layout.is_closed == (not name.endswith("open"))


@pytest.mark.parametrize(
    ("name", "planes", "channels"),
    [("mm14-stack-4pos", 32, ("Cy5", "DAPI")), ("mm2beta-stack-real-camera", 20, ("Default",))],
)
def test_sample_stacks_against_their_tiff_pages(samples, name, planes, channels):
    true = {}
    for path in (samples / name).glob("*.tif"):
        with tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                about = page.aspage().tags[51123].value
                p, t, c, z = (about[f"{axis}Index"] for axis in ("Position", "Frame", "Channel", "Slice"))
                true[p, t, channels[c], z] = page.asarray()
    found = all_planes(samples / name)
    assert len(true) == planes
    np.testing.assert_equal(found, true)


@pytest.mark.parametrize(
    ("name", "planes", "frames"),
    [("12bit", 8, 4), ("labelled-positions", 3, 3), ("multichannel", 256, 8), ("rgb", 3, 3), ("v2", 10, 5)],
)
def test_sample_ndtiffs_against_their_tiff_pages(samples, name, planes, frames):
    with tifffile.TiffFile(next((samples / f"ndtiff-{name}").rglob("*.tif"))) as tiff:
        pages = [page.asarray() for page in tiff.pages]
        axes = [page.aspage().tags[51123].value["Axes"] for page in tiff.pages]
    found = all_planes(samples / f"ndtiff-{name}")
    assert len(found) == planes
    assert [(time, z) for _, time, _, z in found] == [(a.get("time", 0), a.get("z", 0)) for a in axes]
    np.testing.assert_allclose(list(found.values()), [page.mean(2) if name == "rgb" else page for page in pages], 1e-6)
    assert len(list(read_frames(samples / f"ndtiff-{name}"))) == frames


def test_the_other_samples(samples):
    (frame,) = read_frames(samples / "mm2alpha-single-plane")
    np.testing.assert_equal(frame.channels, {"Alpha": tifffile.imread(next(samples.glob("mm2alpha*/Pos0/*.tif")))})
    assert [f.stamp.label for f in read_frames(samples / "mm14-stack-4pos")][2:4] == ["1-Pos_001_001", "1-Pos_000_001"]
    assert all("No such file" in frame.missing[1] for frame in read_frames(samples / "ndtiff-studio-index-only"))
