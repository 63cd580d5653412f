"""A plain WebP gives Pillow's pixels, and is decoded only once."""

from unittest import mock

import numpy as np
import pytest
from images.jpegs import any_window, by_pillow, cut, decode, picture, saved

import batchwell as bw
from batchwell.store.images import webp


@pytest.mark.parametrize("size", [(9, 30), (70, 90), (900, 700)])
def test_a_file_in_place_is_decoded_once(size):
    rng = np.random.default_rng(0)
    file, window = saved(picture(rng, *size), "webp"), any_window(rng, *size)
    with mock.patch.object(webp, "decode", wraps=webp.decode) as decodes:
        [pixels], _ = decode(bw.Image().encode_for_loading([file]), [window])
    assert decodes.call_count == 1
    assert np.array_equal(pixels, cut(by_pillow(file), window))


def test_damage_behind_a_sound_header_is_refused():
    file = bytearray(saved(picture(np.random.default_rng(0), 70, 90), "webp"))
    file[23:26] = b"bad"  # The frame's start code.
    with pytest.raises(bw.DataError, match="cannot be decoded"):
        bw.Image().encode([file])
    with pytest.raises(bw.DataError, match="cannot be decoded"):
        decode(bw.Image().encode_for_loading([file]), [((0, 9), (0, 9))])
