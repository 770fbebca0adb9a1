"""The HTML report, and the plots that `train` and `score` save."""
