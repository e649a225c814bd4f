"""What the benchmarks, the tests and deploy/check share. It needs only the standard library."""
