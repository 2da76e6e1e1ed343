"""Collocation and MPC, and what both planners get around them: guesses and a verdict."""
