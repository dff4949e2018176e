from nnframe.core.call_cache cimport is_plain_write
from nnframe.core.dispatch cimport apply, operand
from nnframe.core.modes cimport current_thread
