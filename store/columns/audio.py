from batchwell.store.columns.strings import Bytes


class Audio(Bytes):
    pass
