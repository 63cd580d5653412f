"""Decodes any rectangle of a baseline JPEG, and nothing else of it, through a seek index.

The pixels equal libjpeg-turbo's, bit for bit. Whatever is unusual, in a header or in the data, is
declined and left to a full decode by Pillow.

No library can start in the middle of a scan. The index also makes rows independent, so four are
decoded in step, and the CPU overlaps what is otherwise one long chain of table look-ups.

A progressive JPEG has no index, and is decoded from its top.
"""
