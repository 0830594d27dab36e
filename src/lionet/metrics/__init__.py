"""Measures of how good predictions are.

The functions score one batch in tensor ops, so they work inside compiled functions. The classes accumulate over
batches on the host, and are exact for a whole data set.
"""

from lionet.metrics._classification import AUC, F1, Accuracy, ConfusionMatrix, IoU, Precision, Recall
from lionet.metrics._functions import accuracy, precision, recall
from lionet.metrics._metric import Mean, Metric
from lionet.metrics._regression import MAE, R2, RMSE

__all__ = [
    "AUC",
    "F1",
    "MAE",
    "R2",
    "RMSE",
    "Accuracy",
    "ConfusionMatrix",
    "IoU",
    "Mean",
    "Metric",
    "Precision",
    "Recall",
    "accuracy",
    "precision",
    "recall",
]
