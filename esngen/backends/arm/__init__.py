"""Arm Cortex-M backends."""
