"""Caffe's data layers. `client` runs inside Caffe, and the rest in its helper process."""
