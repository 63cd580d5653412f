from batchwell.store.columns.strings import Bytes


class Video(Bytes):
    pass
