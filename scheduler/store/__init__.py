"""Parquet in and out, with DuckDB on top."""
