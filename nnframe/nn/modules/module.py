from nnframe.nn.module import Module

__all__ = ["Module"]
