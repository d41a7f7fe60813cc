"""Objectives and penalties."""
