"""Readers for the config files of published and trained models. Each gives a `ModelConfig`."""
