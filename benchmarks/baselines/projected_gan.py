"""The Projected GAN recipe (Sauer et al., 2021) in PyTorch, narrowed for a CPU.

It has the library's default backbone, frozen random channel and scale mixing, one spectrally
normalised discriminator per scale, the hinge loss, DiffAugment, and FastGAN's generator with
skip-layer excitation. It writes 1,000 samples of the averaged generator to a .npy file.
"""

import argparse
import copy
import time

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import spectral_norm

_LATENT_DIM = 64


class Generator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [8 * width, 4 * width, 2 * width, width]
        self.stem = nn.Sequential(
            nn.ConvTranspose2d(_LATENT_DIM, 2 * widths[0], 4, bias=False),
            nn.BatchNorm2d(2 * widths[0]),
            nn.GLU(1),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Upsample(scale_factor=2),
                nn.Conv2d(inputs, 2 * outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(2 * outputs),
                nn.GLU(1),
            )
            for inputs, outputs in zip(widths, [*widths[1:], width // 2], strict=True)
        )
        self.excitation = nn.Sequential(
            nn.Conv2d(widths[0], width, 4), nn.SiLU(), nn.Conv2d(width, width // 2, 1), nn.Sigmoid()
        )
        self.output = nn.Conv2d(width // 2, 3, 3, padding=1)

    def forward(self, latents: Tensor) -> Tensor:
        x = first_map = self.stem(latents[:, :, None, None])
        for block in self.blocks:
            x = block(x)
        return self.output(x * self.excitation(first_map))


class Projector(nn.Module):
    def __init__(self, width: int, side: int, map_count: int) -> None:
        super().__init__()
        self.side = side
        self.backbone = timm.create_model(
            "mobilenetv2_100.ra_in1k",
            pretrained=True,
            features_only=True,
            out_indices=range(1, 1 + map_count),
        )
        # The feature extractor would otherwise run its unused last stages.
        self.backbone.blocks = self.backbone.blocks[: 5 if map_count == 3 else 7]
        channel_counts = self.backbone.feature_info.channels()
        self.channel_mixers = nn.ModuleList(nn.Conv2d(x, width, 1) for x in channel_counts)
        self.scale_mixers = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in channel_counts)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(functional.interpolate(2.2 * images, self.side, mode="bilinear"))
        outputs: list[Tensor] = []
        for index in reversed(range(len(maps))):
            x = self.channel_mixers[index](maps[index])
            if outputs:
                x = x + functional.interpolate(outputs[-1], x.shape[2:], mode="bilinear")
            outputs.append(self.scale_mixers[index](x))
        return outputs


def build_head(width: int, side: int) -> nn.Module:
    layers: list[nn.Module] = []
    while side > 4:
        convolution = spectral_norm(nn.Conv2d(width, width, 4, 2, 1))
        layers, side = [*layers, convolution, nn.BatchNorm2d(width), nn.LeakyReLU(0.2)], side // 2
    return nn.Sequential(*layers, spectral_norm(nn.Conv2d(width, 1, side)))


def augment_images(images: Tensor) -> Tensor:
    count, side = len(images), images.shape[2]
    values = torch.rand(5, count, 1, 1, 1)
    x = images + values[0] - 0.5
    x = torch.lerp(x.mean(1, keepdim=True), x, 2 * values[1])
    x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, 0.5 + values[2])
    padded, offsets = functional.pad(x, [side // 8] * 4), torch.randint(side // 4 + 1, (count, 2))
    x = torch.stack(
        [
            y[:, i : i + side, j : j + side]
            for y, (i, j) in zip(padded, offsets.tolist(), strict=True)
        ]
    )
    positions = torch.arange(side) / side
    is_cut = ((positions[:, None] - values[3]).abs() < 0.1) & ((positions - values[4]).abs() < 0.1)
    return (x * ~is_cut).contiguous(memory_format=torch.channels_last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a .npz file with 64 px x_train")
    parser.add_argument("--out", required=True)
    defaults = {"seconds": 300, "width": 16, "head_width": 32, "side": 96, "map_count": 3}
    for name, default in (defaults | {"batch_size": 16, "rate": 1e-3, "seed": 0}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    data = torch.from_numpy(np.load(flags.data)["x_train"]).permute(0, 3, 1, 2)
    projector = (
        Projector(flags.head_width, flags.side, flags.map_count).eval().requires_grad_(False)
    )
    sides = [x.shape[2] for x in projector(data[:2].float())]
    generator, heads = (
        Generator(flags.width),
        nn.ModuleList(build_head(flags.head_width, x) for x in sides),
    )
    for network in (projector, generator, heads):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average, step = copy.deepcopy(generator).requires_grad_(False), 0
    generator_optimizer, head_optimizer = (
        torch.optim.Adam(x.parameters(), flags.rate, (0.0, 0.99), fused=True)
        for x in (generator, heads)
    )

    def score_maps(maps: list[Tensor]) -> Tensor:
        return torch.cat([head(x).flatten(1) for head, x in zip(heads, maps, strict=True)], 1)

    end_time = time.monotonic() + flags.seconds
    while time.monotonic() < end_time:
        real = data[torch.randint(len(data), (flags.batch_size,))] / 127.5 - 1
        # One pass of the generator and of the backbone serves both updates.
        maps = projector(augment_images(generator(torch.randn(flags.batch_size, _LATENT_DIM))))
        real_scores = score_maps(projector(augment_images(real)))
        fake_scores = score_maps([x.detach() for x in maps])
        head_optimizer.zero_grad()
        (functional.relu(1 - real_scores) + functional.relu(1 + fake_scores)).mean().backward()
        head_optimizer.step()
        generator_optimizer.zero_grad()
        (-score_maps(maps).mean()).backward(inputs=list(generator.parameters()))
        generator_optimizer.step()
        for averaged, weight in zip(average.parameters(), generator.parameters(), strict=True):
            averaged.lerp_(weight.detach(), 6 / (step + 6))
        step += 1
    images = torch.cat([average(torch.randn(250, _LATENT_DIM)) for _ in range(4)])
    np.save(flags.out, ((images.clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1))
    print(f"{step} steps")


if __name__ == "__main__":
    main()
