"""Trains regressors and classifiers. docs/training.md describes the stages."""
