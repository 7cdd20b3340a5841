"""What is kept from one epoch or run to the next."""
