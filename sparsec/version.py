"""The version, and when this process began to read the package."""

import time

VERSION = "0.1.0"
IMPORTED_AT = time.time()
