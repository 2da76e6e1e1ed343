"""Algorithm 3 through files: recordings of a real machine in, a controller out."""
