"""Online learning: the rules' parameters, their float reference implementation and the weight blob."""
