"""Reference implementations for the tests and benchmarks."""
