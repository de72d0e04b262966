"""What benchfleet reads and stores, as Pydantic models. Imports nothing else of ours.

Private: it may change in any release. The public API is the package `benchfleet`.
"""
