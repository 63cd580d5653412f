from batchwell.store.columns.strings import Bytes


class Boxes(Bytes):
    pass
