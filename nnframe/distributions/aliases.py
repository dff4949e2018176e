"""PyTorch's flat module names, such as `distributions.normal`, for the families in our folders."""

from __future__ import annotations

import sys
from importlib import import_module

_SAME_NAME = {
    "continuous": """beta cauchy continuous_bernoulli exponential gamma gumbel laplace normal pareto
        relaxed_bernoulli uniform von_mises weibull""",
    "discrete": """bernoulli binomial categorical geometric multinomial negative_binomial
        one_hot_categorical poisson""",
    "multivariate": """dirichlet lkj_cholesky logistic_normal lowrank_multivariate_normal
        multivariate_normal relaxed_categorical wishart""",
}
HOMES = {name: f"{folder}.{name}" for folder in _SAME_NAME for name in _SAME_NAME[folder].split()}
HOMES |= {
    "chi2": "continuous.gamma",
    "fishersnedecor": "continuous.fisher_snedecor",
    "generalized_pareto": "continuous.pareto",
    "half_cauchy": "continuous.cauchy",
    "half_normal": "continuous.normal",
    "inverse_gamma": "continuous.gamma",
    "kumaraswamy": "continuous.beta",
    "log_normal": "continuous.normal",
    "studentT": "continuous.student_t",
}


def install(package: str) -> None:
    """Make each name an attribute of the package, and importable from it."""
    for name, home in HOMES.items():
        module = sys.modules[f"{package}.{name}"] = import_module(f"{package}.{home}")
        setattr(sys.modules[package], name, module)
