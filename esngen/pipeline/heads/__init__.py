"""Task heads: everything that differs between regression, forecasting and classification."""
