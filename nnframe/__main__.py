"""`python -m nnframe` reports on the installation."""

import argparse
import sys

from nnframe.diagnostics import environment

argparse.ArgumentParser("python -m nnframe", description=environment.__doc__).parse_args()
sys.exit(environment.main())
