"""Video and audio through the loader."""

import numpy as np
import pytest
from frameworks.adapters import assert_same
from multimodal.recordings import Watched, all_frames, all_samples, audio, pictures, video
from transforms.loading import ChannelsFirst, load

import batchwell as bw
from batchwell import transforms as T
from batchwell.store.concatenation import Concatenation

LENGTHS = [40, 31, 5]
NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
SPEECH = {"sample_rate": 16000, "mono": True}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    return {
        "video": [video(folder / f"{n}.mp4", images=pictures(n)) for n in LENGTHS],
        "audio": [audio(folder / f"{n}.flac", "flac", seconds=n / 25, rate=8000) for n in LENGTHS],
    }


def dataset(**columns):
    kinds = {"video": bw.Video(), "audio": bw.Audio(), "label": bw.Label()}
    ds = bw.create("memory://", {name: kinds[name] for name in columns})
    with ds.write() as w:
        w.extend(columns)
    return ds


@pytest.fixture(scope="module")
def ds(files):
    return dataset(**files, label=[0, 1, 2])


@pytest.fixture(scope="module")
def frames(files):
    return list(map(all_frames, files["video"]))


def batch_of(ds, column, *transforms, **options):
    (batch,) = bw.Loader(ds, len(ds), columns=[column], transforms=transforms, **options)
    return batch[column]


def start_of(clip, whole):
    return next(at for at in range(len(whole)) if np.array_equal(whole[at], clip[0]))


def test_without_a_clip_recordings_come_as_readers_that_have_read_nothing(files, frames):
    source = Watched(bw.Video(), files["video"][0])
    [reader] = batch_of(source, "media")
    assert not source.reads
    np.testing.assert_array_equal(reader[3], frames[0][3])


def test_derive_gets_readers_or_clips(files, frames):
    ds, kind = dataset(video=files["video"]), bw.Array("int64")
    ds.derive("count", lambda batch: map(len, batch["video"]), inputs=["video"], type=kind)
    ds.derive(
        "sum", lambda batch: batch["video"].sum((1, 2, 3, 4)), inputs=["video"], type=kind,
        transforms=[T.Clip(1)],
    )  # fmt: skip
    assert ds["count"][:].tolist() == LENGTHS
    assert ds["sum"][:].tolist() == [whole[(len(whole) - 1) // 2].sum() for whole in frames]


def test_a_clip_is_the_middle_and_a_short_video_repeats_its_last_frame(ds, frames):
    chosen = [[15, 18, 21, 24], [10, 13, 16, 19], [0, 3, 4, 4]]
    expected = [whole[numbers] for whole, numbers in zip(frames, chosen, strict=True)]
    np.testing.assert_array_equal(batch_of(ds, "video", T.Clip(4, stride=3)), expected)


def test_audio_is_resampled_and_a_short_one_ends_in_silence(ds, files):
    own = batch_of(ds, "audio", T.Clip(2000, sample_rate=8000))
    np.testing.assert_array_equal(own[0], all_samples(files["audio"][0])[5400:7400])
    np.testing.assert_array_equal(own[2, :1600], all_samples(files["audio"][2]))
    assert not own[2, 1600:].any()
    speech = batch_of(ds, "audio", T.Clip(4000, **SPEECH))
    assert (speech.shape, speech.dtype) == ((3, 4000, 1), np.float32)
    np.testing.assert_array_equal(speech[0], ds["audio"][0].read(10800, 14800, **SPEECH))


def test_whole_recordings_come_as_lists_or_padded(ds, frames):
    whole = T.Clip(stride=2, **SPEECH)
    (batch,) = bw.Loader(ds, 3, transforms=[whole])
    np.testing.assert_equal(batch["video"], [one[::2] for one in frames])
    assert [one.shape for one in batch["audio"]] == [(n * 640, 1) for n in LENGTHS]
    loader = bw.Loader(ds, 3, transforms=[whole], padded=["video", "audio"])
    (padded,) = loader.deliver(ChannelsFirst())
    assert padded["_audio_size"].tolist() == [n * 640 for n in LENGTHS]
    assert padded["_video_size"].tolist() == [[20, 48, 64], [16, 48, 64], [3, 48, 64]]
    np.testing.assert_array_equal(padded["video"][2, :3], frames[2][::2].transpose(0, 3, 1, 2))
    assert not padded["video"][2, 3:].any()


def test_a_random_clip_starts_wherever_it_fits(ds, frames):
    clips = batch_of(ds[[2] * 60], "video", T.RandomClip(2, stride=2))
    starts = [start_of(clip, frames[2]) for clip in clips]
    assert set(starts) == {0, 1, 2}
    np.testing.assert_array_equal(clips, [frames[2][[at, at + 2]] for at in starts])


def test_seconds_take_the_same_time_from_video_and_audio(ds, files, frames):
    clip, sound = T.RandomClip(seconds=0.4, fps=12.5, sample_rate=8000), files["audio"][0]
    (batch,) = bw.Loader(ds[[0] * 6], 6, transforms=[clip])
    assert (batch["video"].shape, batch["audio"].shape) == ((6, 5, 48, 64, 3), (6, 3200, 2))
    firsts = [start_of(samples, all_samples(sound)) for samples in batch["audio"]]
    assert len(set(firsts)) == 6
    np.testing.assert_array_equal(batch["video"], [frames[0][at // 320 :: 2][:5] for at in firsts])


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(24), T.RandomFlip()],
        [T.RandomCrop(40, 4), T.ColorJitter(0.4, 0.4, 0.4, 0.1), NORMALIZE],
        [T.Grayscale(), T.RandomFlip(), lambda sample, rng: sample, T.Resize(20)],
        [T.RandAugment(), T.RandomAffine(30), NORMALIZE, T.RandomErasing(1, value="random")],
    ],
)
def test_every_frame_gets_the_draw_that_an_image_would(ds, steps, channels_first):
    clips = batch_of(ds, "video", T.Clip(3))
    loader = bw.Loader(ds, 3, columns=["video"], transforms=[T.Clip(3), *steps])
    (batch,) = loader.deliver(ChannelsFirst()) if channels_first else loader
    found = np.moveaxis(batch["video"], 2, -1) if channels_first else batch["video"]
    for frame in range(3):
        expected = load(list(clips[:, frame]), [T.RandomFlip(0), *steps])
        np.testing.assert_array_equal(found[:, frame], expected)


def test_clips_are_mixed_frame_by_frame(ds):
    options = {"columns": ["video", "label"], "batch_size": 3}
    (plain,) = bw.Loader(ds, transforms=[T.Clip(4), NORMALIZE], **options)
    (mixed,) = bw.Loader(ds, transforms=[T.Clip(4), NORMALIZE, T.MixUp(num_classes=3)], **options)
    share, clips = mixed["label"][0, 0], plain["video"]
    expected = share * clips + (1 - share) * np.roll(clips, 1, 0)
    np.testing.assert_allclose(mixed["video"], expected, atol=2e-6)


@pytest.mark.parametrize("kind", [T.Clip, T.RandomClip])
def test_threads_preloading_and_resuming_change_nothing(ds, kind):
    steps = [kind(seconds=0.3, fps=10, **SPEECH), T.Resize(30), T.Grayscale(), T.RandomCrop(20)]
    plain, preloading, resumed = (
        bw.Loader(ds, 2, shuffle=True, transforms=steps, **options)
        for options in [{"threads": 1}, {"threads": 3, "preload": "8MB"}, {}]
    )
    expected = [*plain, *plain, *plain]
    assert_same([*preloading, *preloading, *preloading], expected)
    assert preloading.stats().preloaded_rows == 3
    resumed.load_state_dict(plain.state_dict(steps=3))
    assert_same([*resumed, *resumed], expected[3:])


def test_a_short_clip_reads_little_of_a_long_file(tmp_path):
    noise = list(np.random.default_rng(0).integers(0, 256, (300, 48, 64, 3), np.uint8))
    long_video = video(tmp_path / "long.mp4", options={"qp": "1"}, images=noise)
    long_audio = audio(tmp_path / "long.wav", "pcm_s16le", seconds=20)
    for kind, file, clip in [
        (bw.Video(), long_video, T.RandomClip(4)),
        (bw.Audio(), long_audio, T.RandomClip(4000, **SPEECH)),
    ]:
        source = Watched(kind, file)
        batch_of(source, "media", clip, preload="8MB", queue_size=1)
        assert 0 < sum(source.reads) < len(source.data) / 4


def test_functions_see_readers_before_a_clip_and_arrays_after(ds, frames):
    def before(sample, rng):
        return sample | {"fps": sample["video"].fps}

    def after(sample, rng):
        return sample | {"video": sample["video"][::-2]}

    steps = [before, T.Clip(5), after, T.RandomFlip(1)]
    (batch,) = bw.Loader(ds, 3, columns=["video"], transforms=steps)
    assert batch["fps"].tolist() == [25] * 3
    np.testing.assert_array_equal(batch["video"][2], frames[2][::-2, :, ::-1])


@pytest.mark.parametrize("preload", [False, "8MB"])
def test_a_null_is_none_in_a_list_and_an_error_in_an_array(files, preload):
    ds, steps = dataset(video=[files["video"][0], None]), [T.Clip(2), T.Resize((8, 8))]
    assert batch_of(ds, "video", preload=preload)[1] is None
    loader = bw.Loader(ds, 2, transforms=steps, ragged=["video"], preload=preload)
    for batch in [*loader, *loader]:
        assert (batch["video"][0].shape, batch["video"][1]) == ((2, 8, 8, 3), None)
    with pytest.raises(bw.DataError, match="row 1, column 'video': It is null"):
        batch_of(ds, "video", *steps, preload=preload)


def test_a_damaged_file_is_named_or_skipped(files, frames):
    good, bad = (Watched(bw.Video(), files["video"][1]) for _ in range(2))
    bad.data[100:-500] = bytes(len(bad.data) - 600)
    source = Concatenation([bad, good], good.schema)
    with pytest.raises(bw.CorruptDataError, match=r"^Cannot load .*column 'media': Its stored"):
        batch_of(source, "media", T.Clip(1))
    (batch,) = bw.Loader(source, 2, transforms=[T.Clip(1), T.RandomFlip(0)], on_error="skip")
    assert batch["_valid"].tolist() == [False, True]
    np.testing.assert_array_equal(batch["media"], [frames[1][15:16]] * 2)


@pytest.mark.parametrize(
    ("columns", "steps", "message"),
    [
        (None, lambda: [T.Clip(4, **SPEECH)], "both frames of 'video' and samples of 'audio'"),
        (["audio"], lambda: [T.Clip(4)], "needs a sample_rate"),
        (["audio"], lambda: [T.Clip(4, 2, **SPEECH)], "stride and fps are for video"),
        (["video"], lambda: [T.Clip(seconds=1)], "needs fps"),
        (["video"], lambda: [T.Clip(4, seconds=1)], "Use one pair"),
        (["video"], lambda: [T.RandomClip()], "needs a length"),
        (["video"], lambda: [T.Clip(0)], "length must be a whole number"),
        (["video"], lambda: [T.Resize(8), T.Clip(4)], "put a Clip before it"),
        (["video"], lambda: [T.Clip(4), T.Clip(2)], "two clips"),
        (["label"], lambda: [T.Clip(4)], "for loaded Video and Audio columns"),
    ],
)
def test_options_with_no_one_meaning_are_refused(ds, columns, steps, message):
    with pytest.raises(bw.OptionError, match=message):
        bw.Loader(ds, 2, columns=columns, transforms=steps())


def test_a_clip_past_the_limit_is_refused_before_it_is_decoded(ds):
    with pytest.raises(bw.DataError, match=r"row 0.*past the limit of 4 GiB"):
        batch_of(ds, "video", T.Clip(10**9))
