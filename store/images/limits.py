"""The largest image that is decoded. A small file can claim a size that would exhaust memory."""

MAX_PIXELS = 150_000_000
TOO_LARGE = f"The image is past the limit of {MAX_PIXELS:,} pixels."
