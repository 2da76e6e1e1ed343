import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # as the commands do; before NumPy loads
os.environ.setdefault("MPLBACKEND", "Agg")

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")
