"""Generator and discriminator builders."""

import keras
import numpy as np
import pytest

import tf_discgan as dg
import zoo
from tf_discgan.layers.base import ConvOperation


@pytest.mark.parametrize("network", ["patch", "dcgan", "cnn", "resnet"])
def test_networks_support_arbitrary_image_shapes(network):
    for shape in [(1, 1, 1), (5, 3, 3), (28, 28, 1), (33, 47, 3), (4, 70, 1)]:
        generator = getattr(dg.networks, f"{network}_generator")(shape, 3, 1)
        discriminator = getattr(dg.networks, f"{network}_discriminator")(shape, 5, 1)
        samples = generator(np.ones((2, 3)))
        assert samples.shape == (2, *shape)
        assert keras.tree.flatten(discriminator(samples))[0].shape == (2, 5)


@pytest.mark.parametrize(
    ("network", "image_size", "first_map_shape", "widths"),
    [
        ("cnn", 32, (4, 4, 512), [64, 128, 128, 256, 256, 512, 512]),
        ("cnn", 48, (6, 6, 512), [64, 128, 128, 256, 256, 512, 512]),
        ("resnet", 32, (4, 4, 256), [128, 128, 128, 128]),
        ("resnet", 48, (6, 6, 512), [64, 128, 256, 512, 1024]),
        ("resnet", 128, (4, 4, 1024), [64, 128, 256, 512, 1024, 1024]),
    ],
)
def test_layer_widths_match_published_architectures(network, image_size, first_map_shape, widths):
    shape = (image_size, image_size, 3)
    generator = getattr(dg.networks, f"{network}_generator")(shape, width=8)
    assert generator.layers[2].output.shape[1:] == (*first_map_shape[:2], first_map_shape[2] // 8)
    discriminator = getattr(dg.networks, f"{network}_discriminator")(shape, width=8)
    convolutions = [
        x for x in discriminator.layers if isinstance(x, ConvOperation) and x.kernel_size != (1, 1)
    ]
    assert [
        8 * x.filters for x in (convolutions[1::2] if network == "resnet" else convolutions)
    ] == widths


def test_default_generator_has_low_chrominance_on_greyscale_rgb_data():
    grey = np.random.default_rng(0).integers(64, 192, (64, 8, 8, 1), np.uint8).repeat(3, axis=3)
    gan = zoo.dgan((8, 8, 3), augment=False, average_decay=0.0)
    gan.fit(grey, steps_per_epoch=30, verbose=0)
    samples = gan.sample(64, seed=0)
    # The ratio is 0.3 with Conv2D in place of ColourConv2D.
    assert samples.std(axis=3).mean() < 0.24 * samples.mean(axis=3).std()
