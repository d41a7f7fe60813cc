"""EDGAN of generators trained on different subsets of the classes, on held-out images."""

import numpy as np

import tf_discgan as dg
import zoo
from benchmarks.common import parse_flags, read_split
from benchmarks.mixtures import EMBEDDINGS
from tests.references.implementations import solve_kid_weights

_MIXTURES = ("Uniform", "KID-optimal", "EDGAN")
CLASS_SUBSETS = [[0, 1, 2, 3, 4], [5, 7, 9], [6, 8], [1], [0, 2, 4, 6]]


def main() -> None:
    flags = parse_flags(__doc__, data=None, steps=1500, count=2000, scored=1000, seeds="0,1,2")
    train_data, test_data = (read_split(flags.data, split) for split in ("train", "test"))
    gans = []
    for seed, classes in enumerate(CLASS_SUBSETS):
        gans.append(zoo.dgan(train_data.images.shape[1:], seed=seed))
        subset_images = train_data.images[np.isin(train_data.labels, classes)]
        gans[-1].fit(subset_images, steps_per_epoch=flags.steps, verbose=0)
    embedding = dg.get_embedding(EMBEDDINGS[0])
    print(
        f"| Seed | Mixture | Weights | {' | '.join(f'FID, KID, recall: {x}' for x in EMBEDDINGS)} |"
    )
    for seed in map(int, flags.seeds.split(",")):
        real_images = np.random.default_rng(seed).permutation(train_data.images)[: 2 * flags.count]
        mixtures = {name: dg.EDGAN(gans, count=flags.count, seed=10 * seed) for name in _MIXTURES}
        mixtures["KID-optimal"].mixture_weights = solve_kid_weights(
            embedding(real_images[: flags.count]),
            [embedding(gan.sample(flags.count, seed=10 * seed + 1)) for gan in gans],
        )
        mixtures["EDGAN"].fit(real_images)
        for name, mixture in mixtures.items():
            samples = mixture.sample(flags.scored, seed=100 + seed)
            metrics = ["fid", "kid", "precision_recall"]
            results = (
                dg.evaluate(samples, test_data.images, x, flags.count, metrics=metrics)
                for x in EMBEDDINGS
            )
            cells = " | ".join(f"{x.fid:.2f}, {x.kid:.4f}, {x.recall:.2f}" for x in results)
            print(f"| {seed} | {name} | {mixture.mixture_weights.round(2)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
