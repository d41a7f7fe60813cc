"""The Keras models: `GenerativeModel`, `Sampler` and `GAN`."""
