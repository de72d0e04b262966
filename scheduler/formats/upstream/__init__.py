"""The CSV files of upstream's harnesses."""
