"""`--chat` turns conversations into `input_ids` and `labels`, by the model's own template."""
