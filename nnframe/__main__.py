"""`python -m nnframe` is the `nnframe` command."""

import sys

from nnframe.compat.launcher.cli import main
from nnframe.compat.launcher.run import own_options

sys.exit(main(own_options()))
