"""Opening files and making decoders with PyAV."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from batchwell.store.errors import DataError, MissingExtraError

try:
    import av
except ImportError as error:
    raise MissingExtraError.of("video") from error

__all__ = ["av", "decoding", "new_decoder", "opened", "packets_of", "parameters_of"]

# Only formats that hold their own data. A playlist would have FFmpeg open whatever it names.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mxf,nut,ivf,gif,yuv4mpegpipe,"
    "h264,hevc,mpegvideo,wav,w64,aiff,caf,au,nistsphere,flac,mp3,aac,ac3,eac3,wv,amr",
    "protocol_whitelist": "none",
}
# Before version 19, PyAV refused a file whose tags are not UTF-8, unless told not to.
_ANY_TAGS: Any = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_PARAMETERS = {
    "video": "width height pix_fmt bits_per_coded_sample color_range colorspace reorder_depth",
    "audio": "sample_rate",
}


@contextmanager
def decoding() -> Iterator[None]:
    """Makes FFmpeg's errors ours."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise DataError(f"The file does not decode: {error.strerror}.") from error


@contextmanager
def opened(file: bytes, kind: str) -> Iterator[Any]:
    """The file's first stream of this kind, "video" or "audio". Cover art is no video."""
    try:
        container = av.open(io.BytesIO(file), "r", container_options=_SELF_CONTAINED, **_ANY_TAGS)
    except (av.FFmpegError, OSError, ValueError) as error:  # BytesIO refuses a wild seek.
        raise DataError(
            f"The file is cut off, or is not {kind} in a format that batchwell reads."
        ) from error
    with container, decoding():
        cover = av.stream.Disposition.attached_pic
        streams = (s for s in container.streams if s.type == kind and cover not in s.disposition)
        if (stream := next(streams, None)) is None:
            raise DataError(f"The file has no {kind} stream.")
        if stream.codec_context is None:
            raise DataError(f"FFmpeg has no decoder for the file's {kind}.")
        stream.codec_context.thread_count = 1
        yield stream


def packets_of(stream: Any) -> Iterator[Any]:
    """The packets that hold data. An empty one would end the decoding."""
    try:
        yield from (packet for packet in stream.container.demux(stream) if packet.size)
    except av.error.MemoryError as error:  # The file fits in memory, so a true packet of it would.
        raise DataError("The file is damaged: it states a packet of an impossible size.") from error


def parameters_of(stream: Any) -> dict[str, Any]:
    """What `new_decoder` needs to stand in for the stream's own, which has not yet decoded."""
    context = stream.codec_context
    parameters = {name: getattr(context, name) for name in _PARAMETERS[stream.type].split()}
    if stream.type == "audio":
        parameters["layout"] = context.layout.name
    return parameters | {
        "name": context.name,
        "codec_tag": context.codec_tag,
        "extradata": (context.extradata or b"").hex(),
    }


def new_decoder(parameters: dict[str, Any], threads: int = 1) -> Any:
    decoder: Any = av.CodecContext.create(parameters["name"], "r")
    for name in (*_PARAMETERS[decoder.type].split(), "layout", "codec_tag"):
        if parameters.get(name) is not None:
            setattr(decoder, name, parameters[name])
    decoder.extradata = bytes.fromhex(parameters["extradata"]) or None
    decoder.thread_count, decoder.thread_type = threads, "AUTO"
    return decoder
