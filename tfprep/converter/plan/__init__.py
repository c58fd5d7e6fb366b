"""Decides each sample's class, split and shard, before any record is written."""
