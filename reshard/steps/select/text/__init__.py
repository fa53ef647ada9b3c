"""What the steps that judge and compare texts have in common."""
