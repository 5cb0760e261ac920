"""`segfold.torch_scatter`, under the name and in the modules that existing programs import."""

# ruff: noqa: F403
from . import utils  # noqa: F401
from .composite import *

# As in the original, three functions hide the submodules of the same names.
from .scatter import *
from .segment_coo import *
from .segment_csr import *

#: The release whose interface this is.
__version__ = "2.1.2"
