"""Video and audio files: their indexes, and decoding parts of them."""
