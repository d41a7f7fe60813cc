"""Frozen pretrained networks: timm weights and TF-Hub modules."""
