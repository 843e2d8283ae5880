"""The evidence by any method, and one model's best answer, from the solver and the samplers."""
