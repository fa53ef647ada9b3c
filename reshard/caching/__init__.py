"""Keeping the results of finished work, for a job that is resumed and for later commands."""
