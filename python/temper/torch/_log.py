"""The logger of this package. Unless a program sets it up otherwise, its warnings go to standard error."""

import logging

log = logging.getLogger("temper.torch")
