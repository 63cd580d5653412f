"""A versioned store for training data, and one fast loader for every framework."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchwell.checkpoints import Checkpoints as Checkpoints
    from batchwell.checkpoints import PerRank as PerRank
    from batchwell.dataset import Dataset as Dataset
    from batchwell.dataset import create as create
    from batchwell.dataset import open as open
    from batchwell.ingesting import ingest as ingest
    from batchwell.ingesting import source as source
    from batchwell.layers.loader import Loader as Loader
    from batchwell.store.columns import Array as Array
    from batchwell.store.columns import Audio as Audio
    from batchwell.store.columns import Boxes as Boxes
    from batchwell.store.columns import Bytes as Bytes
    from batchwell.store.columns import Embedding as Embedding
    from batchwell.store.columns import Image as Image
    from batchwell.store.columns import Json as Json
    from batchwell.store.columns import Label as Label
    from batchwell.store.columns import Mask as Mask
    from batchwell.store.columns import Points as Points
    from batchwell.store.columns import Text as Text
    from batchwell.store.columns import Timestamp as Timestamp
    from batchwell.store.columns import Video as Video
    from batchwell.store.errors import *  # noqa: F403
    from batchwell.store.history.copying import copy as copy
    from batchwell.store.source import Source as Source
    from batchwell.store.storage import remote as remote
    from batchwell.store.view import View as View
    from batchwell.store.view import concat as concat

    __version__: str

_NAMES = {
    "checkpoints": "Checkpoints PerRank",
    "dataset": "Dataset create open",
    "ingesting": "ingest source",
    "layers.loader": "Loader",
    "store.columns": "Array Audio Boxes Bytes Embedding Image Json Label Mask Points Text "
    "Timestamp Video",
    "store.errors": "ColumnError ConflictError CorruptDataError DataError Error ExistsError "
    "MissingExtraError NotFoundError OptionError ReadOnlyError RowError StorageError "
    "TransformError",
    "store.history.copying": "copy",
    "store.source": "Source",
    "store.storage": "remote",
    "store.view": "View concat",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}


def __dir__() -> list[str]:
    return sorted(_HOMES)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports a name on first use, so that `import batchwell` loads no heavy library."""
        if name == "__version__":
            return import_module("importlib.metadata").version("batchwell")
        if name not in _HOMES:
            raise AttributeError(f"module 'batchwell' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"batchwell.{_HOMES[name]}"), name)
        return value
