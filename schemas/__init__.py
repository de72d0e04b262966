"""What benchfleet reads and stores, as Pydantic models. Imports nothing else of ours."""
