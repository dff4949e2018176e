"""The functions of `torch.special` that are series, quadratures or recurrences over other ops."""
