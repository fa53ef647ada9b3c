"""The steps that compute or choose columns."""
