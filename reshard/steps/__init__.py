"""What users can ask to be done to rows. `order.py` lists the steps in the order they apply."""
