"""Orchestration of the stages: training, budget search, evaluation and export."""
