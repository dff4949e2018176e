from nnframe.nn.loss import CrossEntropyLoss, MSELoss, _Loss, _WeightedLoss

__all__ = ["CrossEntropyLoss", "MSELoss", "_Loss", "_WeightedLoss"]
