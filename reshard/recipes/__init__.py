"""The Python scripts that load an output and train on it."""

from reshard.recipes.scripts import RECIPES, recipe, recipe_named, recipe_names, trainer_recipe

__all__ = ["RECIPES", "recipe", "recipe_named", "recipe_names", "trainer_recipe"]
