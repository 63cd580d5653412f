from batchwell.store.columns.strings import Bytes


class Mask(Bytes):
    pass
