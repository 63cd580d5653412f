import av
import numpy as np
import pytest
from multimodal.recordings import Watched, all_samples, audio, sound, stored, video
from numpy.testing import assert_allclose, assert_array_equal

import batchwell as bw

ENCODINGS = [
    ("pcm_s16le", {}, "wav mkv", {}),
    ("pcm_u8", {}, "wav", {"layout": "mono", "rate": 8000}),
    ("pcm_s24le", {}, "wav", {"layout": "7.1", "rate": 16000}),
    ("pcm_f32le", {}, "wav", {}),
    ("pcm_s16be", {}, "aiff", {}),
    ("flac", {}, "flac ogg", {"rate": 44100}),
    ("alac", {}, "m4a", {}),
    ("libmp3lame", {}, "mp3 mkv", {}),
    ("libmp3lame", {"b": "8000"}, "mp3", {"rate": 24000}),
    ("aac", {}, "m4a aac ts mkv", {"rate": 16000}),
    ("libopus", {}, "opus webm mp4", {}),
    ("vorbis", {"strict": "-2"}, "ogg", {}),
    ("ac3", {}, "ac3", {}),
    ("adpcm_ms", {}, "wav", {}),
]


@pytest.mark.parametrize(
    ("codec", "options", "suffix", "form"),
    [(c, o, suffix, f) for c, o, suffixes, f in ENCODINGS for suffix in suffixes.split()],
)
def test_any_range_equals_a_full_decode(tmp_path, codec, options, suffix, form):
    path = audio(tmp_path / f"a.{suffix}", codec, options, **form)
    expected, column = all_samples(path), Watched(bw.Audio(), path).column
    assert_array_equal(column[0, :], expected, strict=True)
    for at in [0, 1, len(expected) - 1, *np.random.default_rng(0).integers(len(expected), size=12)]:
        assert_array_equal(column[0, at : at + 3000], expected[at : at + 3000])


@pytest.mark.parametrize(
    ("name", "codec", "options", "share"),
    [
        ("a.m4a", "aac", {"aac_coder": "fast", "aac_pns": "0"}, 0),
        ("a.ts", "aac", {"aac_coder": "fast"}, 0.05),
        ("a.opus", "libopus", {"compression_level": "0"}, 1e-6),
        (
            "a.webm",
            "libopus",
            {"compression_level": "0", "b": "12000", "application": "voip"},
            0.05,
        ),
    ],
)
def test_a_late_range_of_aac_or_opus_is_near_a_full_decode(tmp_path, name, codec, options, share):
    """`share` bounds the error's RMS against the signal's."""
    path = audio(tmp_path / name, codec, options, seconds=34, rate=16000, layout="mono")
    expected, reader = all_samples(path), Watched(bw.Audio(), path).column[0]
    rate = reader.sample_rate
    assert_array_equal(reader[29 * rate : 30 * rate], expected[29 * rate : 30 * rate])
    for late in (slice(31 * rate + 7, 32 * rate), slice(-rate, None)):
        assert (reader[late] - expected[late]).std() <= share * expected[late].std()
        assert_array_equal(reader[late], reader[late])


def test_samples_are_chosen_as_in_an_array(tmp_path):
    path = audio(tmp_path / "a.flac", "flac", seconds=25, layout="mono")
    expected, column = all_samples(path), stored(tmp_path / "ds", bw.Audio(), path)
    for key in (7, -1, slice(-50, None), slice(9, 3), slice(None, None, -999), [-2, 5, 5], []):
        assert_array_equal(column[0, key], expected[key], strict=True)
    reader = column[0]
    assert (reader.shape, reader.sample_rate, reader.duration) == ((1_200_000, 1), 48000, 25)
    assert reader.times[24000] == 0.5
    assert column.raw(0) == path.read_bytes()
    for key in (1_200_000, slice(0.5, 9), "a"):
        with pytest.raises(bw.RowError, match="row 0 has 1200000 samples"):
            column[0, key]


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 48000, 22051])
def test_a_resampled_range_is_part_of_the_resampled_whole(tmp_path, rate):
    path = audio(tmp_path / "a.wav", "pcm_f32le", rate=44100)
    reader = Watched(bw.Audio(), path).column[0]
    frame = av.AudioFrame.from_ndarray(sound(3, 44100, 2).mean(0)[None], "flt", "mono")
    frame.sample_rate, resampler = 44100, av.AudioResampler(rate=rate)
    frames = resampler.resample(frame) + resampler.resample(None)
    expected = np.concatenate([frame.to_ndarray()[0] for frame in frames if frame])
    whole = reader.read(0, reader.length_at(rate), sample_rate=rate, mono=True)
    assert whole.shape == (3 * rate, 1)
    assert_allclose(whole[200:-200, 0], expected[200 : 3 * rate - 200], atol=1e-6)
    for start in (0, 777, 2 * rate + 1, 3 * rate - 500):
        part = reader.read(start, start + 500, sample_rate=rate)
        assert_allclose(part.mean(1), whole[start : start + 500, 0], atol=1e-6)
    with pytest.raises(bw.OptionError, match="stop"):
        reader.read(0, 3 * rate + 1, sample_rate=rate)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.mp3", "libmp3lame")])
def test_a_range_reads_little_and_reports_damage(tmp_path, name, codec):
    path = audio(tmp_path / name, codec, {"b": "128000", "compression_level": "9"}, seconds=20)
    source = Watched(bw.Audio(), path)
    assert_array_equal(source.column[0, 470_000:490_000], all_samples(path)[470_000:490_000])
    assert len(source.reads) <= 2
    assert sum(source.reads) < 200_000
    source.data[len(source.data) // 2] ^= 1
    with pytest.raises(bw.CorruptDataError, match="row 0: Its stored file"):
        source.column[0, 470_000:490_000]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.aiff", "pcm_s16be"), ("a.flac", "flac"), ("a.mp3", "libmp3lame"),
     ("a.m4a", "aac"), ("a.aac", "aac"), ("a.opus", "libopus"), ("a.webm", "libopus")],
)  # fmt: skip
def test_a_cut_off_file_is_refused_by_name(tmp_path, name, codec):
    data = audio(tmp_path / name, codec, seconds=2, rate=16000).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(bw.DataError, match=rf"{name}: The file (is cut off|does not decode)"):
        bw.Audio().encode([tmp_path / name])


def test_a_packet_of_an_impossible_size_is_damage_and_no_lack_of_memory(tmp_path):
    data = bytearray(audio(tmp_path / "a.m4a", "aac", seconds=0.2).read_bytes())
    data[data.index(b"stsz") + 28] = 0x3F
    with pytest.raises(bw.DataError, match="impossible size"):
        bw.Audio().encode([data])


def test_files_as_programs_save_them_are_taken(tmp_path):
    wav, mp3 = audio(tmp_path / "a.wav", "pcm_s16le"), audio(tmp_path / "a.mp3", "libmp3lame")
    piped = bytearray(wav.read_bytes())
    at = piped.index(b"data") + 4
    piped[4:8] = piped[at : at + 4] = b"\xff" * 4
    latin_tag = b"TAG" + "Café".encode("latin-1").ljust(125, b"\0")
    named = wav.read_bytes().replace(b"Lavf", "Café".encode("latin-1"))
    for value, clean in [(piped, wav), (named, wav), (mp3.read_bytes() + latin_tag, mp3)]:
        assert_array_equal(Watched(bw.Audio(), value).column[0, -9000:], all_samples(clean)[-9000:])


def test_a_file_without_one_kind_of_sound_is_refused(tmp_path):
    with pytest.raises(bw.DataError, match=r"a\.mp4: The file has no audio stream"):
        bw.Audio().encode([video(tmp_path / "a.mp4")])
    parts = [
        audio(tmp_path / "a.aac", "aac", seconds=1, rate=r).read_bytes() for r in (8000, 16000)
    ]
    with pytest.raises(bw.DataError, match="changes its sample rate"):
        bw.Audio().encode([b"".join(parts)])


def test_facts_give_the_attributes(tmp_path):
    kind = bw.Audio()
    facts = kind.encode([audio(tmp_path / "a.flac", "flac", rate=16000)]).facts
    found = {name: kind.attribute(name, facts)[0] for name in kind.attributes}
    assert found == {"samples": 48000, "sample_rate": 16000, "channels": 2, "duration": 3}
