"""Plans, runs, stores and analyses benchmarks. The command line is the public interface.

Private: it may change in any release. The public API is the package `benchfleet`.
"""
