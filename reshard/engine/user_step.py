"""This name has moved."""

from reshard.engine.step import runs_user_code

__all__ = ["runs_user_code"]
