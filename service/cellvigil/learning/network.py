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
from cellvigil.arrays import Floats
from cellvigil.learning.crops import SIDE, Crop, random_crop
from cellvigil.learning.movies import LabelledMovie

log = logging.getLogger(__name__)
BATCH, _DECAY = 10, 0.03
Mixture = Sequence[tuple[float, Sequence[LabelledMovie]]]  # share of the crops, and the movies that give them


def _layer(inputs: int, outputs: int, size: int = 3) -> nn.Module:
    """A 4 x 4 kernel halves the resolution and keeps the samples centred."""
    convolution = nn.Conv2d(inputs, outputs, size, 2 if size == 4 else 1, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = _layer(width, width)

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = features + self.mix(features)
        return mixed


class _Rise(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.narrow, self.mix = nn.Conv2d(inputs, outputs, 1), _layer(outputs, outputs)

    def forward(self, deep: Tensor, skip: Tensor) -> Tensor:
        mixed: Tensor = self.mix(skip + functional.interpolate(self.narrow(deep), scale_factor=2.0))
        return mixed


class UNet(nn.Module):
    """Works at half resolution and below; the foreground regains full resolution by pixel shuffle."""

    def __init__(self) -> None:
        super().__init__()
        self.half_ = nn.Sequential(_layer(FRAMES_IN, 16, 4), _layer(16, 16))
        self.quarter = nn.Sequential(_layer(16, 32, 4), _layer(32, 32))
        self.eighth = nn.Sequential(nn.MaxPool2d(2), _layer(32, 64), _layer(64, 64))
        self.sixteenth = nn.Sequential(nn.MaxPool2d(2), _layer(64, 96), _Residual(96), _Residual(96), _Residual(96))
        self.rise = nn.ModuleList([_Rise(96, 64), _Rise(64, 32), _Rise(32, 16)])
        self.foreground, self.fine, self.broad = nn.Conv2d(16, 4, 1), nn.Conv2d(16, 4, 1), nn.Conv2d(32, 4, 1)
        self.traits = nn.Sequential(_layer(32, 48, 1), nn.Conv2d(48, len(Trait), 1))
        assert self.fine.bias is not None
        nn.init.constant_(self.fine.bias[:1], -3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        half = self.half_((images.float() - NEUTRAL) / 48)
        quarter = self.quarter(half)
        eighth = self.eighth(quarter)
        coarse = self.rise[1](self.rise[0](self.sixteenth(eighth), eighth), quarter)
        fine = self.rise[2](coarse, half)
        foreground = functional.pixel_shuffle(self.foreground(fine), 2)
        # Centres are interpolated, and partly come from the coarse level, or each granule of a large cell has a peak.
        smooth = self.fine(fine) + _doubled(self.broad(coarse))
        return _doubled(smooth[:, :1]), foreground, smooth[:, 1:], self.traits(coarse)


def train(network: UNet, mixture: Mixture, rates: Floats, seed: int, *, in_bfloat16: bool = False) -> None:
    """One step at each of the `rates`. bfloat16 is twice as fast on a processor that has it, else far slower."""
    rng = np.random.default_rng(seed)
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # Muon learns more from each step than Adam does. It takes matrices, so it gets views of the kernels.
    kernels = [p for p in network.parameters() if p.ndim == 4 and p.shape[2] > 1]
    matrices = [_as_matrix(kernel.detach()) for kernel in kernels]
    others = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
    optimisers = [
        torch.optim.AdamW(others, weight_decay=_DECAY, fused=True),
        torch.optim.Muon(matrices, weight_decay=_DECAY, adjust_lr_fn="match_rms_adamw"),
    ]
    movies = [movie for _, own in mixture for movie in own]
    chances = np.cumsum(np.concatenate([share * _chances(own) for share, own in mixture]))
    recent = []
    for step, rate in enumerate(rates.tolist(), start=1):
        crops = [random_crop(movies[i], rng) for i in np.searchsorted(chances, rng.uniform(0, chances[-1], BATCH))]
        batch = {f.name: torch.from_numpy(np.array([getattr(crop, f.name) for crop in crops])) for f in fields(Crop)}
        losses = _losses(network, batch, in_bfloat16)
        network.zero_grad()
        torch.autograd.backward(losses.sum())
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        for matrix, kernel in zip(matrices, kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        recent.append(losses.detach().numpy())
        if step % 500 == 0:
            log.info("step %d: centres, foreground, sizes, motion, traits %s", step, np.mean(recent, 0).round(4))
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


def _doubled(maps: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(maps, scale_factor=2.0, mode="bilinear")
    return doubled


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


def _chances(movies: Sequence[LabelledMovie]) -> Floats:
    """Longer movies are drawn more often, and so are those with more divisions."""
    weights = np.array([len(movie.frames) + len(movie.daughters) / 2 for movie in movies])
    return np.asarray(weights / weights.sum())


def _losses(network: UNet, batch: dict[str, Tensor], in_bfloat16: bool) -> Tensor:
    with torch.autocast("cpu", enabled=in_bfloat16):
        outputs = network(batch["images"].contiguous(memory_format=torch.channels_last))
    centres, foreground, vectors, traits = (output.float() for output in outputs)
    motion, sizes = vectors[:, :2], vectors[:, 2]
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
    miss = functional.smooth_l1_loss(sizes, batch["sizes"].nan_to_num(), reduction="none", beta=0.1)
    return torch.stack(
        [
            12 * cross_entropy(centres[:, 0], batch["centres"], boost=2),
            0.6 * cross_entropy(foreground[:, 0], batch["foreground"]),
            mean_where_known(miss, batch["sizes"]),
            0.5 * mean_where_known(slip, batch["motion"]),
            1.5 * cross_entropy(at_cells(traits), batch["traits"], boost=1),
        ]
    )
