"""The built-in models and suites, and finding models here and elsewhere.

Private: it may change in any release. The public API is the package `benchfleet`.
"""
