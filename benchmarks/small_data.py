"""Training on 500 images with and without augmentation, scored on held-out images."""

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import parse_flags, read_split
from zoo.experiments.context import MOBILENET

if __name__ == "__main__":
    flags = parse_flags(__doc__, data=None, embedding=MOBILENET, width=16, steps=5000, count=2000)
    train_images, test_images = (
        read_split(flags.data, split).images for split in ("train", "test")
    )
    train_subset = np.random.default_rng(0).permutation(train_images)[:500]
    sample_sources = {"the 500 images": train_subset}
    for augment in (False, True):
        gan = zoo.dgan(train_subset.shape[1:], network="patch", width=flags.width, augment=augment)
        gan.fit(train_subset, steps_per_epoch=flags.steps, verbose=0)
        sample_sources[f"augment={augment}"] = gan
    for name, sample_source in sample_sources.items():
        scores = dg.evaluate(sample_source, test_images, flags.embedding, flags.count)
        print(f"{name}: FID {scores.fid:.1f}, KID {scores.kid:.4f}")
