"""Pictures of samples with their labels."""
