"""The workload that the photo benchmarks share: shuffle, RandomResizedCrop(224) and flip."""

import batchwell as bw

SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def loader(data, batch_size=50, *, normalize=False, **options):
    from batchwell import transforms as T

    steps = [T.RandomResizedCrop(SIDE), T.RandomFlip(), *[T.Normalize(MEAN, STD)] * normalize]
    view = bw.open(data) if data.suffix == ".well" else bw.source(data)
    columns = ["image", "label"]
    return bw.Loader(view, batch_size, shuffle=True, columns=columns, transforms=steps, **options)


def counting(batches, key="image"):
    """An epoch that counts the rows of every batch."""
    return lambda: sum(len(batch[key]) for batch in batches)


class TorchvisionFiles:
    """torchvision at its fastest on a CPU: its own decoder, and uint8 tensors throughout."""

    def __init__(self, files):
        from torchvision.transforms import v2

        self.files = [str(file) for file in files]
        self.augment = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        from torchvision.io import decode_jpeg, read_file

        return self.augment(decode_jpeg(read_file(self.files[row]), mode="RGB")), row
