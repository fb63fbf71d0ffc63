"""The small U-Net and its training. Needs the `train` extra."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cellvigil.analysis.detection.heads import FRAMES_IN, PADDING, Trait
from cellvigil.analysis.imaging.flatfield import NEUTRAL
from cellvigil.learning.crops import SIDE, Crop, random_crop
from cellvigil.learning.movies import LabelledMovie

log = logging.getLogger(__name__)
BATCH = 12
Mixture = Sequence[tuple[float, Sequence[LabelledMovie]]]  # share of the crops, and the movies that give them


def _layer(inputs: int, outputs: int, size: int = 3) -> nn.Module:
    """A 4 x 4 kernel halves the resolution and keeps the samples centred."""
    convolution = nn.Conv2d(inputs, outputs, size, 2 if size == 4 else 1, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Rise(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.narrow, self.mix = nn.Conv2d(inputs, outputs, 1), _layer(outputs, outputs)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        mixed: Tensor = self.mix(skip + functional.interpolate(self.narrow(deep), scale_factor=2.0))
        return mixed


class UNet(nn.Module):
    """Works at half resolution and below; centres and foreground regain full resolution by pixel shuffle."""

    def __init__(self) -> None:
        super().__init__()
        self.half_ = nn.Sequential(_layer(FRAMES_IN, 16, 4), _layer(16, 16))
        self.quarter = nn.Sequential(_layer(16, 32, 4), _layer(32, 32))
        self.eighth = nn.Sequential(nn.MaxPool2d(2), _layer(32, 48), _layer(48, 48))
        self.sixteenth = nn.Sequential(nn.MaxPool2d(2), _layer(48, 64), _layer(64, 64))
        self.rise = nn.ModuleList([_Rise(64, 48), _Rise(48, 32), _Rise(32, 16)])
        self.centres, self.foreground = nn.Conv2d(16, 4, 1), nn.Conv2d(16, 4, 1)
        self.motion = nn.Conv2d(16, 2, 1)
        self.traits = nn.Sequential(_layer(32, 32, 1), nn.Conv2d(32, len(Trait), 1))
        assert self.centres.bias is not None
        nn.init.constant_(self.centres.bias, -3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        half = self.half_((images.float() - NEUTRAL) / 48)
        quarter = self.quarter(half)
        eighth = self.eighth(quarter)
        coarse = self.rise[1](self.rise[0](self.sixteenth(eighth), eighth), quarter)
        fine = self.rise[2](coarse, half)
        centres, foreground = (functional.pixel_shuffle(head(fine), 2) for head in (self.centres, self.foreground))
        return centres, foreground, self.motion(fine), self.traits(coarse)


def train(network: UNet, mixture: Mixture, steps: int, rate: float, seed: int) -> None:
    rng = np.random.default_rng(seed)
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.05)
    shares = np.array([share for share, _ in mixture])
    recent = []
    for step in range(1, steps + 1):
        sets = [mixture[i][1] for i in rng.choice(len(mixture), BATCH, p=shares / shares.sum())]
        crops = [random_crop(_pick(movies, rng), rng) for movies in sets]
        batch = {f.name: torch.from_numpy(np.array([getattr(crop, f.name) for crop in crops])) for f in fields(Crop)}
        losses = _losses(network, batch)
        optimiser.zero_grad()
        torch.autograd.backward(losses.sum())
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        schedule.step()
        recent.append(losses.detach().numpy())
        if step % 250 == 0:
            log.info("step %d of %d: centres, foreground, motion, traits %s", step, steps, np.mean(recent, 0).round(4))
            recent.clear()


def export(network: UNet, path: Path) -> None:
    side = {axis: PADDING * torch.export.Dim(name, min=1, max=4096) for axis, name in ((2, "rows"), (3, "columns"))}
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
        (torch.zeros(1, FRAMES_IN, SIDE, 2 * SIDE, dtype=torch.uint8),),
        input_names=["images"],
        output_names=["centres", "foreground", "motion", "traits"],
        dynamic_shapes=[side],
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, which name the files of the machine that trained it
    program.save(path, external_data=False)


def _pick(movies: Sequence[LabelledMovie], rng: np.random.Generator) -> LabelledMovie:
    """Longer movies are drawn more often, and so are those with more divisions."""
    weights = np.array([len(movie.frames) + len(movie.daughters) / 2 for movie in movies])
    return movies[rng.choice(len(movies), p=weights / weights.sum())]


def _losses(network: UNet, batch: dict[str, Tensor]) -> Tensor:
    centres, foreground, motion, traits = network(batch["images"].contiguous(memory_format=torch.channels_last))
    grid = ((batch["points"] + 0.5) * (2 / SIDE) - 1)[:, None]

    def at_cells(maps: Tensor) -> Tensor:
        return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[:, :, 0].transpose(1, 2)

    def mean_where_known(loss: Tensor, target: Tensor) -> Tensor:
        known = ~target.isnan()
        return (loss * known).sum() / known.sum().clamp(min=1)

    def cross_entropy(logits: Tensor, target: Tensor, boost: float = 0) -> Tensor:
        filled = target.nan_to_num()
        loss = functional.binary_cross_entropy_with_logits(logits, filled, 1 + boost * filled, reduction="none")
        return mean_where_known(loss, target)

    slip = functional.smooth_l1_loss(at_cells(motion), batch["motion"].nan_to_num(), reduction="none", beta=0.25)
    return torch.stack(
        [
            12 * cross_entropy(centres[:, 0], batch["centres"], boost=2),
            0.6 * cross_entropy(foreground[:, 0], batch["foreground"]),
            0.5 * mean_where_known(slip, batch["motion"]),
            1.5 * cross_entropy(at_cells(traits), batch["traits"], boost=1),
        ]
    )
