"""What the integrations with trainers share. Nothing here imports a trainer."""
