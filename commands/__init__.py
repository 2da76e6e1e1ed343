"""The command line, the built-in machines, and the experiments with their figures."""
