"""torch-mimicry's SNGAN for 32 px, with its networks, updates and linear learning rate decay."""

from types import ModuleType

import numpy as np
import torch

from benchmarks.baselines.timed_trial import TimedTrial
from tests.references.implementations import import_submodule

_IMAGE_SIDE = 32


def _import_mimicry_module(name: str) -> ModuleType:
    """Imports `name` without running torch-mimicry's `__init__` files, which fail to import."""
    subpackages = ("nets", "nets/sngan", "nets/gan", "nets/basemodel", "training")
    return import_submodule("torch_mimicry", subpackages, name)


class SNGAN:
    """The defaults are torch-mimicry's. `width` is defined as in `tf_discgan.networks`."""

    # The parameter names are keys in best_settings.json and in cached result filenames.
    def __init__(
        self, width: int = 64, rate: float = 2e-4, critic_steps: int = 5, batch: int = 64
    ) -> None:
        networks = _import_mimicry_module("nets.sngan.sngan_32")
        self.generator = networks.SNGANGenerator32(ngf=4 * width)
        self.discriminator = networks.SNGANDiscriminator32(ndf=2 * width)
        self.learning_rate, self.discriminator_steps, self.batch_size = rate, critic_steps, batch
        self.optimizers = [
            torch.optim.Adam(network.parameters(), rate, betas=(0.0, 0.9))
            for network in (self.generator, self.discriminator)
        ]

    def train_step(self, images: np.ndarray, remaining_fraction: float = 1.0) -> None:
        """Runs one step, on `images` padded to 32 px and broadcast to three channels."""
        metric_log = _import_mimicry_module("training.metric_log").MetricLog()
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.learning_rate * remaining_fraction
        for _ in range(self.discriminator_steps):
            pixels = torch.from_numpy(images[np.random.randint(len(images), size=self.batch_size)])
            real = pixels.permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 127.5 - 1
            real = torch.nn.functional.pad(
                real, [(_IMAGE_SIDE - images.shape[1]) // 2] * 4, value=-1
            )
            self.discriminator.train_step(
                (real, None), self.generator, self.optimizers[1], metric_log
            )
        self.generator.train_step((real, None), self.discriminator, self.optimizers[0], metric_log)

    def sample(self, count: int, side: int, channels: int) -> np.ndarray:
        self.generator.eval()
        with torch.no_grad():
            batches = [self.generator.generate_images(50) for _ in range(0, count, 50)]
        self.generator.train()
        crop = slice((_IMAGE_SIDE - side) // 2, (_IMAGE_SIDE + side) // 2)
        images = torch.cat(batches)[:count, :, crop, crop].permute(0, 2, 3, 1).numpy()
        return images if channels == 3 else images.mean(axis=3, keepdims=True)


if __name__ == "__main__":
    trial = TimedTrial()
    torch.manual_seed(trial.seed)
    np.random.seed(trial.seed)
    gan = SNGAN(**trial.settings)
    gan.train_step(trial.images)
    while trial.record_step(lambda count: gan.sample(count, *trial.images.shape[2:])):
        # The default decay spans 100,000 steps, so it is negligible. Tuned settings decay over the
        # trial's duration.
        gan.train_step(
            trial.images, 1 - trial.elapsed_seconds / trial.total_seconds if trial.settings else 1.0
        )
