import numpy as np
import pytest

import batchwell as bw


@pytest.fixture(scope="session")
def table_path(tmp_path_factory):
    """200 rows, of which 160, 30 and 10 are in the three classes."""
    path = tmp_path_factory.mktemp("table") / "table.well"
    schema = {"label": bw.Label(), "score": bw.Array("float32"), "note": bw.Text()}
    with bw.create(path, schema).write("Add rows") as w:
        labels = np.repeat([0, 1, 2], [160, 30, 10])
        w.extend({"label": labels, "score": np.arange(200) % 4, "note": [""] * 200})
    return path


@pytest.fixture(scope="session")
def table(table_path):
    return bw.open(table_path)
