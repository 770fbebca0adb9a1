"""The AVR backend."""
