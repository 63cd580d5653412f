"""The bytes on disk, as docs/format.md specifies them."""
