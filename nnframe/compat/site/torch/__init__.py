"""nnframe under PyTorch's names. Only `nnframe run` puts this package on the path."""

from nnframe.compat.facade.modules import install
from nnframe.compat.launcher.session import begin

install(__name__)
begin()
