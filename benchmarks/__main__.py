"""Puts the peers in their best form, then starts the command line."""

import os
import sys

# Both libraries read these once, as they load, so nothing may import them earlier.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
    del os.environ[name]

from benchmarks.cli import main  # noqa: E402

sys.exit(main())
