"""What each page needs in order to run, and which of its code is tested in another way."""

FILES = {
    "README": "photos",
    "caffe": "caffe-env photos.well train_lmdb",
    "check": "photos pets.well",
    "checkpoints": "points.well model.safetensors",
    "cloud": "photos pets.well",
    "command-line": "photos",
    "datasets": "a.jpg b.jpg c.png",
    "derive": "pets.well",
    "detection": "train2017 instances_train2017.json scenes.well",
    "distributed": "pets.well",
    "export": "pets.well",
    "frameworks": "pets.well",
    "ingest": "photos labels.csv train_lmdb",
    "integrations": "photos",
    "loader": "pets.well scenes.well",
    "pipelines": "pets.well",
    "queries": "pets.well new_photos",
    "recipes": "train train.json val val.json",
    "search": "queries.npy",
    "tables": "photos tables pets.csv",
    "transforms": "pets.well",
    "versions": "pets.well",
    "video-and-audio": "drive.mp4 cabin.flac",
    "viewer": "pets.well selection.json",
    "webdataset": "shards s3://bucket",
}
"""The stand-ins that lie in a page's folder before its first block runs."""

INTEGRATIONS = {"from torchvision ": "recipes", "from datasets ": "huggingface"}
"""A block with this text runs in that folder of tests/integrations, which has the package."""

EXCERPTS = {"ray": "examples/ray_embed.py", "integrations": "examples/fiftyone/review.py"}
"""These pages' Python needs a cluster or a database. It is quoted from a tested example."""

COMMANDS_NOT_RUN = {
    "make": "It runs the tests, the demo or the benchmarks.",
    "pip": "It needs a package index.",
    "python": "Each example has a test of its own.",
    "torchrun": "tests/integrations/recipes",
    "accelerate": "tests/integrations/recipes",
    "caffe": "tests/caffe",
    "aim": "tests/integrations/aim",
    "memray": "tests/integrations/memray",
    "cp": "tests/integrations/dvc",
    "cd": "tests/integrations/dvc",
    "dvc": "tests/integrations/dvc",
}
"""Why a program's shell lines do not run, or where their like is tested."""
