"""Flash, RAM, stack and cycle measurement."""
