"""Runs a file on its own runtime. Imports nothing, since the worker process starts from here."""
