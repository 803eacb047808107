"""Load the core library, so that a binding finds its functions."""

import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("librmsnorm.so")), mode=ctypes.RTLD_GLOBAL)
