"""Pruning and quantization-aware fine-tuning."""
