"""The store: storage, the on-disk format, column types and foreign formats."""
