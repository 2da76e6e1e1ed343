"""Deep Optimal Control with the remedies that it needs, its self-check, and dynamics."""
