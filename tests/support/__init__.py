"""Real servers and databases, sample data and slow oracles, for the tests and the benchmarks."""
