"""The statistics of a fit: covariance, scatter, intervals and patterns in the residuals."""
