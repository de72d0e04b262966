"""The built-in models and suites, and finding models here and elsewhere."""
