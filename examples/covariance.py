"""Stores samples, and computes their covariance on the server in one run."""

import numpy as np

import tensord

samples = np.random.default_rng(0).standard_normal((10_000, 3), dtype=np.float32) * np.array([1, 2, 3], np.float32)

with tensord.connect().session() as server:
    x = server.put("samples", samples)
    centred = x - x.mean(axis=0)
    covariance = (centred.T @ centred / (len(samples) - 1)).numpy()
    print("ran on", server.last.executed)

print(covariance.round(2))
np.testing.assert_allclose(covariance, np.cov(samples.T), atol=1e-3)
