"""The regression trainer and its stages."""
