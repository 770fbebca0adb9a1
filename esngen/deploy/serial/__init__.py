"""The serial protocol of the test firmware."""
