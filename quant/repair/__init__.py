"""Meets a budget of accuracy by returning layers to float."""
