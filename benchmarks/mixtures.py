"""A fitted mixture against its best member, on held-out images, under two embeddings.

`--members` is as for `discgan ensemble`, and `--data` is a .npz file with x_train and x_test.
Each seed changes the samples that are fitted and scored.
"""

import time

import numpy as np

import tf_discgan as dg
from benchmarks.common import parse_flags
from zoo.cli.ensemble import list_member_sources

EMBEDDINGS = ("resnet18_96", "dinov2_84")


def main() -> None:
    flags = parse_flags(__doc__, members=None, data=None, count=4000, scored=2000, seeds="0,1,2")
    members = [dg.Member(source) for source in list_member_sources(flags.members)]
    training, test = (dg.read_images(flags.data, split=split) for split in ("train", "test"))

    def score(samples: np.ndarray, embedding: str) -> dg.Scores:
        metrics = ["fid", "precision_recall"]
        return dg.evaluate(samples, test, embedding, flags.scored, 5000, metrics=metrics)

    distances = [score(x.sample(flags.scored, 100), EMBEDDINGS[0]).fid or 0 for x in members]
    best = members[np.argmin(distances)]
    print(f"Best member: {best.label}")
    for seed in map(int, flags.seeds.split(",")):
        mixture, start_time = dg.EDGAN(members, count=flags.count, seed=10 * seed), time.monotonic()
        logs = {name: round(x[0], 3) for name, x in mixture.fit(training).history.items()}
        print(f"Seed {seed}: {time.monotonic() - start_time:.0f} s, {logs}")
        print(f"  weights {mixture.mixture_weights.round(2)}")
        sample_sets = [model.sample(flags.scored, 100 + seed) for model in (best, mixture)]
        for embedding in EMBEDDINGS:
            baseline, scores = (score(samples, embedding) for samples in sample_sets)
            print(
                f"  {embedding}: {baseline.fid:.2f} to {scores.fid:.2f}, difference "
                f"{scores.compare(baseline)['fid']}; recall {baseline.recall:.3f} to "
                f"{scores.recall:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
