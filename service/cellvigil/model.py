"""A model on disk: `network.onnx`, and `model.json` with everything else that was learned."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct, structs

from cellvigil.arrays import Floats
from cellvigil.errors import CellvigilError
from cellvigil.profiles import ProfileName


class Filter(Struct, frozen=True):
    """One linear stage of the cascade: it passes features x with x · weights + bias ≥ threshold."""

    weights: Floats
    bias: float
    threshold: float


class BirthCrf(Struct, frozen=True):
    """TL-HCRF's parameters, for H hidden states and F features."""

    state: Floats  # θs (H, F)
    transition: Floats  # θt (4, H, H): no event, before, during and after the birth
    sublabel: Floats  # θl (3, H): no event, before, after


class StateCrf(Struct, frozen=True):
    """The parameters of the CRF along tracks, for the states spread, rounded and dead."""

    emission: Floats  # (3, F)
    initial: Floats  # (3,)
    transition: Floats  # (2, 3, 3): of changes, at ten minutes between frames, and per unit of log(interval) above that


class Weights(Struct, frozen=True):
    format: Literal[1]
    network_sha256: str
    basic_filter: Filter
    patch_filter: Filter
    births: BirthCrf
    states: StateCrf
    profile: ProfileName = "adherent"
    zoom: float = 1.0  # of the images, before the network sees them


class Model(Struct, frozen=True):
    network: bytes
    weights: Weights

    @property
    def id(self) -> str:
        return hashlib.sha256(self._text()).hexdigest()[:8]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "network.onnx").write_bytes(self.network)
        (folder / "model.json").write_bytes(self._text())

    def with_network(self, network: bytes) -> "Model":
        return Model(network, structs.replace(self.weights, network_sha256=hashlib.sha256(network).hexdigest()))

    def _text(self) -> bytes:
        """Defaults are left out, so that a model keeps its id when later releases add more."""
        values = {f.name: getattr(self.weights, f.name) for f in structs.fields(Weights)}
        own = {f.name: values[f.name] for f in structs.fields(Weights) if f.required or values[f.name] != f.default}
        return msgspec.json.encode(own, enc_hook=lambda array: array.round(6).tolist()) + b"\n"


class Method(Struct, frozen=True):
    """All that analysis depends on, apart from the frames."""

    model: Model
    division_lag_s: float
    death_lag_s: float
    outlines: bool = False
    death_stain: bool = False


def shipped_model(profile: str) -> Path:
    """A wheel carries the models inside the package; a checkout has them at its root."""
    package = Path(__file__).parent
    return (package if (package / "models").is_dir() else package.parents[1]) / "models" / profile


def load_model(folder: Path) -> Model:
    remedy = "Give --model a folder with an intact network.onnx and model.json, or reinstall cellvigil."
    try:
        network, text = (folder / "network.onnx").read_bytes(), (folder / "model.json").read_bytes()
        weights = msgspec.json.decode(text, type=Weights, dec_hook=lambda _, rows: np.array(rows, float))
    except (OSError, msgspec.DecodeError) as error:
        raise CellvigilError(f"The model in {folder} is missing or damaged ({error}). {remedy}") from error
    if hashlib.sha256(network).hexdigest() != weights.network_sha256:
        raise CellvigilError(f"The model in {folder} is damaged (network.onnx fails its checksum). {remedy}")
    return Model(network, weights)
