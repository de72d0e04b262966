"""Text, CSV and JSON as people and spreadsheets leave them. It knows nothing of benchmarks."""
