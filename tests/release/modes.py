"""Read-only folders that stop the superuser too."""

import os
import subprocess
from contextlib import contextmanager

OBEYING_MODES = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
"""Goes before a command. It gives up the superuser's right to ignore file modes."""


@contextmanager
def read_only(*folders):
    subprocess.run(["chmod", "-R", "a-w", *folders], check=True)
    try:
        yield
    finally:
        subprocess.run(["chmod", "-R", "u+w", *folders], check=True)
