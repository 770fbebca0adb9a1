"""The trainable network, its forward pass and its derivatives."""
