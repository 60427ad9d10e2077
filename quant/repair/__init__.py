"""Meets a budget of accuracy by giving activations 16 bits and returning layers to float."""
