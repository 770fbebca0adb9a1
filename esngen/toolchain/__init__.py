"""Compiler discovery, subprocesses and ELF files."""
