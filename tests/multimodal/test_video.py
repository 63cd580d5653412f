import multiprocessing
import pickle
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from multimodal.recordings import Watched, all_frames, audio, pictures, remuxed, stored, video
from numpy.testing import assert_allclose, assert_array_equal

import batchwell as bw
from batchwell.store.columns import type_from_json

OPEN_GOP = {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
HEVC = {"x265-params": "log-level=none:pools=none:frame-threads=1:keyint=12:open-gop=1"}
ENCODINGS = [
    ("libx264", {}, "mp4 mov mkv avi ts flv h264"),
    ("libx264", OPEN_GOP, "mp4 mkv avi ts"),
    ("libx264", {"x264-params": "intra-refresh=1"}, "mp4"),
    ("libx264", {"x264-params": "interlaced=1"}, "ts"),
    ("libx265", HEVC, "mp4 mkv ts"),
    ("libvpx", {"auto-alt-ref": "1", "lag-in-frames": "8"}, "webm"),
    ("libvpx-vp9", {"cpu-used": "8"}, "webm mp4"),
    ("libsvtav1", {"preset": "12"}, "mp4 mkv"),
    ("mpeg4", {"bf": "2"}, "mp4 avi ts"),
    ("mpeg2video", {"bf": "2"}, "ts mpg"),
    ("mjpeg", {"color_range": "pc"}, "avi"),
    ("ffv1", {}, "mkv"),
    ("rawvideo", {}, "avi"),
    ("wmv2", {}, "asf"),
    ("snow", {}, "avi"),
]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return video(tmp_path_factory.mktemp("video") / "clip.mp4", options=OPEN_GOP)


@pytest.fixture(scope="module", params=["mp4", "mkv", "avi", "ts"])
def large(request, tmp_path_factory):
    """About 3 MB, in GOPs of 200 KB."""
    noise = np.random.default_rng(0).integers(0, 256, (180, 96, 128, 3), np.uint8)
    path = tmp_path_factory.mktemp("video") / f"large.{request.param}"
    muxer = {"movflags": "faststart"} if request.param == "mp4" else None
    return video(path, options={"preset": "ultrafast", "qp": "5"}, images=noise, muxer=muxer)


def assert_exact(path):
    expected, reader = all_frames(path), Watched(bw.Video(), path).column[0]
    assert reader.shape == expected.shape
    for number, frame in enumerate(expected):
        assert_array_equal(reader.read(number), frame, f"frame {number}")
    for key in (slice(None), slice(9, 27), slice(None, None, -7), [-1, 2, 2, 13, 11]):
        assert_array_equal(reader[key], expected[key])
    return reader


@pytest.mark.parametrize(
    ("codec", "options", "suffix"),
    [(codec, options, s) for codec, options, suffixes in ENCODINGS for s in suffixes.split()],
)
def test_every_frame_equals_a_sequential_decode(tmp_path, codec, options, suffix):
    # Under root, SVT-AV1 leaves its caller's thread at real-time priority, which starves the rest.
    with ThreadPoolExecutor(1) as thread:
        path = tmp_path / f"a.{suffix}"
        thread.submit(video, path, codec, options, images=pictures(40, 64, 64)).result()
    reader = assert_exact(path)
    assert (len(reader), reader.fps, reader.duration) == pytest.approx((40, 25, 1.6))


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov"])
def test_an_mp4_may_have_its_index_anywhere(tmp_path, flags):
    assert_exact(video(tmp_path / "a.mp4", options=OPEN_GOP, muxer={"movflags": flags}))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_variable_rate_and_a_late_start_keep_their_times(tmp_path, suffix):
    ticks = 250 + np.random.default_rng(0).integers(1, 9, 40).cumsum()
    reader = assert_exact(video(tmp_path / f"a.{suffix}", options=OPEN_GOP, ticks=ticks.tolist()))
    assert_allclose(reader.times, (ticks - ticks[0]) / 25)


@pytest.mark.parametrize("hidden", [5, 11, 17])
@pytest.mark.parametrize(("codec", "options"), [("libx264", OPEN_GOP), ("mpeg4", {"bf": "2"})])
def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path, codec, options, hidden):
    path = video(tmp_path / "a.mp4", codec, options, ticks=range(-hidden, 40 - hidden))
    assert len(assert_exact(path)) == 40 - hidden


@pytest.mark.parametrize("edits", [[(5, 14)], [(0, 8), (20, 10)], [(26, 9), (3, 7), (5, 12)]])
def test_an_edit_list_may_cut_reorder_and_repeat(tmp_path, clip, edits):
    """Each edit is a first frame and a count."""
    data = bytearray(clip.read_bytes())
    at = data.index(b"elst")
    [delay] = struct.unpack_from(">I", data, at + 16)
    entries = [
        struct.pack(">3I", count * 40, delay + first * 512, 1 << 16) for first, count in edits
    ]
    data[at + 8 : at + 24] = struct.pack(">I", len(edits)) + b"".join(entries)
    for box in (b"moov", b"trak", b"edts", b"elst"):
        at = data.index(box) - 4
        struct.pack_into(">I", data, at, int.from_bytes(data[at : at + 4]) + 12 * (len(edits) - 1))
    (tmp_path / "a.mp4").write_bytes(data)
    assert len(assert_exact(tmp_path / "a.mp4")) == sum(count for _, count in edits)


@pytest.mark.parametrize("dropped", [3, 9])
def test_a_recording_may_begin_within_a_gop(tmp_path, dropped):
    whole = video(tmp_path / "whole.ts", options=OPEN_GOP)
    assert len(assert_exact(remuxed(whole, tmp_path / "a.ts", lambda p: p[dropped:]))) == 28


def test_joined_recordings_keep_their_order(tmp_path):
    first = video(tmp_path / "first.ts", ticks=range(10, 50)).read_bytes()
    second = video(tmp_path / "second.ts", images=pictures(40)[::-1]).read_bytes()
    (tmp_path / "a.ts").write_bytes(first + second)
    assert_allclose(assert_exact(tmp_path / "a.ts").times, np.arange(80) / 25)


@pytest.mark.parametrize("lie", ["keyframes", "times"])
def test_a_container_that_is_wrong_about_its_packets_still_reads_exactly(tmp_path, clip, lie):
    def change(packets):
        for number, packet in enumerate(packets):
            if lie == "keyframes":
                packet.is_keyframe = (
                    number % 5 == 0 and packet.pts > packet.dts + 1024
                ) or not number
            else:
                packet.pts = packet.dts = number * 512
        return packets

    assert_exact(remuxed(clip, tmp_path / "a.mp4", change))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    path = video(tmp_path / "a.mp4", prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    expected = np.rot90(all_frames(path), degrees // 90, (1, 2))
    reader = Watched(bw.Video(), path).column[0]
    assert reader.shape == expected.shape
    assert_array_equal(reader[14:18], expected[14:18, :, :: -1 if mirrored else 1])
    assert reader.read([3], size=(20, 10)).shape == (1, 20, 10, 3)
    with pytest.raises(bw.OptionError, match=r"size is \(height, width\), not 20"):
        reader.read([3], size=20)


@pytest.mark.parametrize(("codec", "suffix"), [("libx264", "mp4"), ("ffv1", "mkv")])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU709", 1), ("ITU601", 6), ("BT2020", 9)])
@pytest.mark.parametrize("span", [1, 2])
def test_colour_follows_the_range_and_the_matrix(tmp_path, codec, suffix, matrix, tag, span):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, span

    images = np.full((3, 48, 64, 3), (230, 30, 60), np.uint8)
    paint = {"dst_colorspace": matrix, "dst_color_range": span}
    path = video(tmp_path / f"a.{suffix}", codec, images=images, prepare=prepare, paint=paint)
    assert_allclose(Watched(bw.Video(), path).column[0, 1], images[1].astype(int), atol=4)


def test_scaling_is_ffmpegs(clip):
    with av.open(str(clip)) as container:
        frames = list(container.decode(video=0))
    expected = [frames[n].to_ndarray(width=32, height=20, format="rgb24") for n in (30, 4)]
    assert_array_equal(Watched(bw.Video(), clip).column[0].read([30, 4], size=(20, 32)), expected)


def test_a_range_reads_little_in_few_requests(large):
    source, expected = Watched(bw.Video(), large), all_frames(large)
    extra = large.suffix == ".ts"  # Its patches lie apart.
    assert_array_equal(source.column[0, 90:100], expected[90:100])
    assert len(source.reads) <= 2 + extra
    assert sum(source.reads) < len(source.data) / 6
    source.reads.clear()
    assert_array_equal(source.column[0, ::20], expected[::20])
    assert len(source.reads) == 1 + extra
    assert len(source.data) < 1.02 * large.stat().st_size


def test_rows_and_facts_read_no_video(large):
    source = Watched(bw.Video(), large)
    [reader] = source.column
    assert repr(reader) == "<VideoReader: (180, 96, 128, 3), 7.2 s>"
    assert (reader.fps, source.reads) == (pytest.approx(25), [])


def test_damage_is_reported_and_never_decoded(large):
    source = Watched(bw.Video(), large.read_bytes() + bytes(188))  # An index that is not cached.
    intact, file_bytes = bytes(source.data), int(source.record["file_bytes"])
    source.data[-9] ^= 1
    with pytest.raises(bw.CorruptDataError, match="'media', row 0: Its stored index"):
        source.column[0, 0]
    for at in [file_bytes // 2] + [file_bytes + 20] * (large.suffix == ".ts"):
        source.data[:] = intact
        source.data[at] ^= 1
        with pytest.raises(bw.CorruptDataError, match="checksum"):
            source.column[0, :]
    source.data[:] = intact[: file_bytes // 2]
    for read in (lambda: source.column[0, -1], source.column[0].raw):
        with pytest.raises(bw.CorruptDataError, match="checksum"):
            read()


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("large", ["mp4"], indirect=True)
def test_a_file_that_came_damaged_fails_only_where_it_is(large, threads):
    with av.open(str(large)) as container:
        packet = list(container.demux())[100]
    data = bytearray(large.read_bytes())
    data[packet.pos + 500 : packet.pos + packet.size] = bytes(packet.size - 500)
    reader, expected = Watched(bw.Video(), data).column[0], all_frames(large)
    assert_array_equal(reader.read([97, 108], threads=threads), expected[[97, 108]])
    with pytest.raises(bw.DataError, match="row 0: Frame 103 does not decode"):
        reader.read([50, 103], threads=threads)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_cut_off_file_is_refused_by_name(tmp_path, large, share):
    data, path = large.read_bytes(), tmp_path / f"cut{large.suffix}"
    path.write_bytes(data[: int(len(data) * share) // 188 * 188])
    with pytest.raises(bw.DataError, match=rf"row 0 .*{path.name}: .*cut off"):
        stored(tmp_path / "ds", bw.Video(), path)
    assert len(bw.open(tmp_path / "ds")) == 0


def test_what_is_not_video_is_refused(tmp_path, clip):
    song = audio(tmp_path / "song.flac", "flac", seconds=0.1)
    data = clip.read_bytes()
    at, end = data.index(b"mdat") + 4, data.index(b"moov") - 4
    for value, message in [
        (song, "song.flac: The file has no video stream"),
        (b"", "not video"),
        (b"hello" * 100, "not video"),
        (data[:at] + bytes(3000) + data[at + 3000 :], "does not decode"),
        (data[: end - 600] + bytes(600) + data[end:], "does not decode|damaged"),
        (tmp_path / "absent.mp4", "absent.mp4 cannot be read"),
        (np.zeros((2, 8, 8, 3), np.uint8), "Expected a path or a file's bytes"),
    ]:
        with pytest.raises(bw.DataError, match=message):
            bw.Video().encode([value])


def test_a_playlist_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.6,\n{}\n#EXT-X-ENDLIST\n".format
        for text in ("ffconcat version 1.0\nfile other.ts\n", hls(other), hls(address)):
            (tmp_path / "list.m3u8").write_text(text)
            with pytest.raises(bw.DataError, match="not video in a format"):
                bw.Video().encode([tmp_path / "list.m3u8"])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_dataset_keeps_files_and_takes_readers(tmp_path, clip):
    column = stored(tmp_path / "a", bw.Video(), clip, str(clip), clip.read_bytes())
    copy = stored(tmp_path / "b", bw.Video(), column[2])
    assert [*column.raw([0, 1, 2]), copy.raw(0), copy[0].raw()] == [clip.read_bytes()] * 5
    expected, dataset = all_frames(clip), bw.open(tmp_path / "a")
    assert_array_equal(dataset[[2, 0]]["media"][-1, 10:20], expected[10:20])
    assert_array_equal(np.asarray(dataset[1]["media"]), expected)
    assert_array_equal(list(column[0]), expected)
    assert column[0, 5:5].shape == (0, 48, 64, 3)


def test_nulls_edits_and_filters_work_and_a_reader_keeps_its_version(tmp_path, clip):
    short = video(tmp_path / "short.ts", images=pictures(9))
    old = stored(tmp_path / "a", bw.Video(), clip, None, short)[0]
    dataset = bw.open(tmp_path / "a")
    with dataset.write() as writer:
        writer.update(0, {"media": dataset["media"][2]})
        writer.delete([2])
        writer.append({"media": old})
    assert dataset["media"][1, 2:5] is None
    assert_array_equal(dataset["media"][0, :], all_frames(short))
    assert_array_equal(old[:], all_frames(clip))
    assert dataset.filter("media.duration > 1")["media"].raw(slice(None)) == [clip.read_bytes()]


@pytest.mark.parametrize("large", ["mkv"], indirect=True)
def test_damage_on_disk_fails_only_the_frames_that_need_it(tmp_path, large):
    column = stored(tmp_path / "a", bw.Video(), large)
    pack = max((tmp_path / "a").rglob("*"), key=lambda path: path.stat().st_size)
    data = bytearray(pack.read_bytes())
    data[len(data) // 2] ^= 1
    pack.chmod(0o644)
    pack.write_bytes(data)
    assert_array_equal(column[0, 10:20], all_frames(large)[10:20])
    with pytest.raises(bw.CorruptDataError, match="'media', row 0: Its stored file"):
        column[0, 80:100]


def test_cells_decode_and_give_their_attributes(clip):
    kind = type_from_json(bw.Video(chunk_bytes=99).to_json())
    assert kind == bw.Video(chunk_bytes=99) != bw.Audio(chunk_bytes=99)
    cells = kind.encode([clip, clip])
    found = {name: kind.attribute(name, cells.facts)[1] for name in kind.attributes}
    assert found == {"frames": 40, "height": 48, "width": 64, "duration": 1.6, "fps": 25}
    assert kind.originals(cells) == [clip.read_bytes()] * 2
    assert_array_equal(pickle.loads(pickle.dumps(kind.decode(cells)[1]))[7], all_frames(clip)[7])


@pytest.mark.parametrize("key", [(0, 40), (0, [-41]), (0, 1.5), (1, 0), (slice(1), 0), (0, 0, 0)])
def test_a_wrong_index_is_a_row_error(clip, key):
    with pytest.raises(bw.RowError, match=r"has 40 frames|no row 1|Choose one row"):
        Watched(bw.Video(), clip).column[key]


def test_a_reader_serves_threads_forks_and_pickles(tmp_path, clip):
    reader, expected = stored(tmp_path / "a", bw.Video(), clip)[0], all_frames(clip)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(reader.__getitem__, range(40))), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(reader[20:30], expected[20:30])
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    assert_array_equal(pickle.loads(pickle.dumps(reader))[33], expected[33])


def test_only_decoding_needs_pyav(tmp_path, clip):
    stored(tmp_path / "a", bw.Video(), clip)
    script = (
        "import sys, batchwell as bw; sys.modules['av'] = None; ds = bw.open(sys.argv[1]);"
        "print(ds[0]['media'].shape, ds[0]['media'].times[25], len(ds['media'].raw(0)));"
        "ds['media'][0, 0]"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a"], capture_output=True)
    assert done.stdout.decode() == f"(40, 48, 64, 3) 1.0 {clip.stat().st_size}\n"
    assert b"MissingExtraError: This needs batchwell's 'video' extra" in done.stderr
