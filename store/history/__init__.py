"""Names, ancestry, and what reads or changes whole versions."""
