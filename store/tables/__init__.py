"""Tables: the source that all their formats share, and Arrow and Parquet, which need pyarrow."""
