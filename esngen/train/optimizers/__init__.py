"""Optimizers of a trainable network's parameters."""

from collections.abc import Callable

from esngen.train.network.parameters import TrainableNetwork

# Receives the network after each epoch that lowers the training loss.
EpochCallback = Callable[[TrainableNetwork], None]
