"""The GAN update, the training loop, weight averaging and the optimizer pair."""
