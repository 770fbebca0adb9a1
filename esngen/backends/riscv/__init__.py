"""The RV32 backend."""
