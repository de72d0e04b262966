"""What the stored rows say."""
