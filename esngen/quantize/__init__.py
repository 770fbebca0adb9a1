"""Fixed-point quantization: the integer plan, its range analysis and its reference implementation."""
