"""Checkpoints: safetensors, with the spec and architecture as versioned JSON and a checksum over everything."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic, reading
from yolort.core.network.storage import network_from_json
from yolort.core.spec import Spec
from yolort.models.darknet.cfg import parse_cfg, render_cfg
from yolort.models.darknet.heads import with_spec
from yolort.models.darknet.network import Darknet
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule

FORMAT = 2  # which adds imported networks. Other models are written as format 1, which older releases read


def _digest(description: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]).encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_checkpoint(
    model: Model, path: StrPath, extra_tensors: Mapping[str, Tensor] | None = None, extra: Any = None
) -> None:
    """Write atomically. `extra_tensors` and the JSON value `extra` hold whatever else a run needs to go on."""
    architecture = model.architecture
    if isinstance(model.network, Darknet):
        architecture = {"kind": "darknet", "cfg": render_cfg(with_spec(model.network.sections, model.spec))}
    if architecture is None:
        raise YolortError(f"{path}: a checkpoint holds no code, so it cannot hold your own module. Build it directly.")
    version = FORMAT if architecture["kind"] == "network" else 1
    description = json.dumps(
        {"format": version, "spec": model.spec.to_json(), "architecture": architecture, "extra": extra}
    )
    tensors = {
        f"{group}.{name}": tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for group, named in (("network", model.network.state_dict()), ("extra", extra_tensors or {}))
        for name, tensor in named.items()
    }
    metadata = {"yolort": description, "sha256": _digest(description, tensors)}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def is_checkpoint(path: Path) -> bool:
    """Safetensors starts with the length of its JSON header."""
    with reading(path), path.open("rb") as file:
        return path.suffix.lower() == ".safetensors" or file.read(10)[4:] == b'\0\0\0\0{"'


def read_checkpoint(path: StrPath) -> tuple[Model, dict[str, Tensor], Any]:
    """The model, in eval mode, and the extras that were saved with it."""
    damaged = "Restore it from a copy, or use the run's other checkpoint."
    try:
        with reading(path), safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "yolort" not in metadata:
                raise YolortError(f"{path}: is not a yolort checkpoint. Pass one that `yolort train` wrote.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise YolortError(f"{path}: is truncated, damaged or not a checkpoint ({error}). {damaged}") from error
    network, extra_tensors = (
        {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in ("network.", "extra.")
    )
    try:
        description = json.loads(metadata["yolort"])
        if description["format"] > FORMAT:
            raise YolortError(f"it has format {description['format']}, from a newer yolort. Upgrade yolort.")
        if metadata.get("sha256") != _digest(metadata["yolort"], tensors):
            raise YolortError(f"it fails its checksum, so it is damaged. {damaged}")
        spec = Spec.from_json(description["spec"])
        model = Model(_network(description["architecture"], spec), spec, description["architecture"])
        model.network.load_state_dict(network, assign=True)
        return model.eval(), extra_tensors, description["extra"]
    except YolortError as error:
        raise YolortError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RuntimeError) as error:
        raise YolortError(f"{path}: its description is damaged or does not fit its tensors. {damaged}") from error


def _network(architecture: dict[str, Any], spec: Spec) -> nn.Module:
    if architecture["kind"] == "darknet":
        return Darknet(parse_cfg(architecture["cfg"], "its cfg"))
    if architecture["kind"] == "network":
        described = architecture["network"]
        floats = sum(
            math.prod(one[name]) for one in described["operations"] for name in ("weights", "bias") if name in one
        )
        limits.check(4 * floats, limits.TENSOR_BYTES, "the size of its weights in bytes", "Check the file.")
        return NetworkModule(network_from_json(described, bytes(4 * floats)), architecture["rates"])
    from yolort.models.pretrained import timm_network

    return timm_network(architecture, spec, pretrained=False)
