"""Rows as pictures, for the viewer, a notebook and a loader's preview."""
