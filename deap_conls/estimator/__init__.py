"""The scikit-learn estimator, composed of the toolbox's pieces."""
