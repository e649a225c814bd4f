"""What the pacing benchmarks and the end-to-end test share. It needs only the standard library."""
