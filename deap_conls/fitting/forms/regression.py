"""The earlier names of `form`."""

from ..covariance import unit_columns
from .form import Form
from .form import regression_of_form as Regression

__all__ = ["Form", "Regression", "unit_columns"]
