"""Plans, runs, stores and analyses benchmarks. The command line is the public interface."""
