"""Tables: Arrow, data frames, Parquet and CSV."""
