"""The design that people copy: one thread loads with Pillow, and fills a queue."""

import ast
import itertools
import queue
import random
import threading
from pathlib import Path

import caffe
import numpy as np
from PIL import Image


class AsyncDataLayer(caffe.Layer):
    def setup(self, bottom, top):
        self.options = options = ast.literal_eval(self.param_str)
        top[0].reshape(options["batch_size"], *options["image_shape"])
        top[1].reshape(options["batch_size"], 1)
        self.batches = queue.Queue(options["queue_size"])
        threading.Thread(target=self.load, daemon=True).start()

    def load(self):
        lines = Path(self.options["label_file"]).read_text().splitlines()
        rows = itertools.cycle(line.split() for line in random.sample(lines, len(lines)))
        while True:
            paths, labels = zip(*itertools.islice(rows, self.options["batch_size"]))  # noqa: B905
            images = np.stack([self.image(path) for path in paths])
            self.batches.put((images, np.array(labels, np.float32)[:, None]))

    def image(self, path):
        _, height, width = self.options["image_shape"]
        image = Image.open(Path(self.options["data_root"], path)).convert("RGB")
        return np.asarray(image.resize((width, height)), np.float32).transpose(2, 0, 1) / 255

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        top[0].data[...], top[1].data[...] = self.batches.get()

    def backward(self, top, propagate_down, bottom):
        pass
