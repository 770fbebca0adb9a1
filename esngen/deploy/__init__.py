"""Firmware builds, flashers and emulated boards."""
