"""Instruction selection for each target, and portable C."""
