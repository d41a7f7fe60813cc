"""Compares the two Hugging Face embeddings with timm, in features and speed. Requires timm."""

import numpy as np

import tf_discgan as dg
from benchmarks.common import parse_flags, time_alternately
from zoo.experiments.context import INCEPTION, MOBILENET


def compare_with_timm(name: str, images: np.ndarray) -> None:
    import timm
    import torch

    embedding = dg.get_embedding(name)
    model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    model = model.to(memory_format=torch.channels_last)

    def embed_with_timm(batch_size: int) -> np.ndarray:
        batches = (torch.from_numpy(images).permute(0, 3, 1, 2) / 255).split(batch_size)
        with torch.inference_mode():
            resized = (
                torch.nn.functional.interpolate(batch, embedding.size, mode="bilinear")
                for batch in batches
            )
            return torch.cat([model((batch - mean) / std) for batch in resized]).numpy()

    results = time_alternately(
        3,
        ours=lambda: embedding(images),
        timm_4=lambda: embed_with_timm(4),
        timm_16=lambda: embed_with_timm(16),
    )
    throughputs = ", ".join(
        f"{label} {len(images) / seconds:.1f}" for label, (seconds, _) in results.items()
    )
    max_error = np.abs(results["ours"][1] - results["timm_4"][1]).max()
    print(f"{name}: largest difference {max_error:.1e}; images a second: {throughputs}")


if __name__ == "__main__":
    flags = parse_flags(__doc__, data=None, count=96)
    for name in (INCEPTION, MOBILENET):
        compare_with_timm(name, np.array(dg.read_images(flags.data, channels=3)[: flags.count]))
