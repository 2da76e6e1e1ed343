"""Algorithm 3 on a user's plant, and the models and planner that go beyond the paper's."""
