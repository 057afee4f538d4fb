"""Inputs that suit a model of transformers or diffusers, worked out from its config."""
