import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

torch.set_num_threads(1)  # the networks are tiny, and the tests run in parallel
