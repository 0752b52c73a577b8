"""The weights in training: the optimiser, mixed precision, freezing and the moving average."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from yolort.common.errors import YolortError
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule
from yolort.training.recipe import Recipe
from yolort.training.schedule import rate_factor
from yolort.training.world import World

LONGEST_AVERAGE = 5000  # steps
GRADIENT_CLIP = 10.0
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class DivergedError(YolortError):
    """The loop adds the remedy."""


def choose_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def stem_parameters(model: Model, stride: int) -> set[nn.Parameter]:
    """Those of the layers that run before the features first become coarser than `stride`."""
    width, height = model.spec.size
    layers: list[tuple[nn.Module, float]] = []
    hooks = [
        module.register_forward_hook(lambda layer, _, output: layers.append((layer, width / output.shape[-1])))
        for module in model.modules()
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d)
    ]
    with torch.no_grad():
        model.eval()(torch.zeros(1, 3, height, width))
    for hook in hooks:
        hook.remove()
    # A squeeze-and-excitation block works on one pooled pixel, whatever its stage.
    stem = itertools.takewhile(lambda entry: entry[1] <= stride or entry[1] == width, layers)
    return {parameter for layer, _ in stem for parameter in layer.parameters()}


class Learner:
    """Trains `model` in place. `average` is the model to validate and to save."""

    def __init__(self, model: Model, recipe: Recipe, world: World) -> None:
        self.model, self.recipe, self.world = model, recipe, world
        self.precision = choose_precision(recipe.precision, world.device)
        self._stem = stem_parameters(model, recipe.frozen_stride) if recipe.frozen_stride else set()
        model.to(world.device, memory_format=torch.channels_last).requires_grad_(True)  # type: ignore[call-overload]
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        network: Any = model.network
        self._backbone = set(network.backbone_parameters())
        shares = network.rate_shares() if isinstance(network, NetworkModule) else {}
        by_kind: dict[tuple[bool, bool, float], list[nn.Parameter]] = defaultdict(list)
        for parameter in model.parameters():
            by_kind[parameter in self._backbone, parameter.ndim > 1, shares.get(parameter, 1)].append(parameter)
        backbone_share = 1 if recipe.backbone_lr is None else recipe.backbone_lr
        groups = [
            {
                "params": parameters,
                "peak": recipe.lr * share * (backbone_share if backbone else 1),
                "weight_decay": recipe.weight_decay * kernel,
            }
            for (backbone, kernel, share), parameters in by_kind.items()
        ]
        self.rate = 0.0  # of the last step, before any layer's own share
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._scaler = torch.amp.GradScaler(world.device.type, enabled=self.precision == "fp16")
        self._frozen: bool | None = None
        self._network: nn.Module = model
        pairs = zip(self.average.state_dict().values(), model.state_dict().values(), strict=True)
        self._averaged, self._live = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)

    def step(self, loss: Callable[[nn.Module], Tensor], step: int, progress: float) -> Tensor:
        """One update. `loss` gives a scalar to minimise, and its terms: [1 + terms]."""
        self._freeze(progress < self.recipe.freeze)
        factor = rate_factor(step, progress, self.recipe.warm_up)
        self.rate = self.recipe.lr * factor
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * factor
        with torch.autocast(self.world.device.type, _DTYPES[self.precision], enabled=self.precision != "fp32"):
            values = loss(self._network)
        self._scaler.scale(values[0]).backward()
        self._scaler.unscale_(self._optimiser)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), GRADIENT_CLIP, foreach=True)
        # In fp16 a gradient may overflow while the scaler looks for its range, and the scaler skips that step.
        if not (values[0] if self._scaler.is_enabled() else values[0] + norm).isfinite():
            raise DivergedError(f"training diverged at step {step:,}")
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        torch._foreach_lerp_(self._averaged, self._live, 1 / min(1 + self.recipe.ema * step, LONGEST_AVERAGE))
        return values.detach()

    def _freeze(self, frozen: bool) -> None:
        if frozen == self._frozen:
            return
        self._frozen = frozen
        for parameter in self._backbone:
            parameter.requires_grad_(not frozen and parameter not in self._stem)
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.requires_grad:
                module.eval()
        self._network = self.world.wrap(self.model)  # DDP fixes the set of trained parameters when it wraps

    def state(self) -> dict[str, Tensor]:
        """What resuming needs besides the average."""
        tensors = {f"live.{name}": value for name, value in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            tensors |= {f"{key}.{name}": value for key, value in self._optimiser.state.get(parameter, {}).items()}
        return {name: value.detach().cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.model.load_state_dict({name: tensors[f"live.{name}"] for name in self.model.state_dict()})
        for name, parameter in self.model.named_parameters():
            if f"step.{name}" in tensors:
                # The fused optimiser needs its moments laid out in memory like their parameter.
                moments = {
                    key: torch.empty_like(parameter).copy_(tensors[f"{key}.{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                }
                self._optimiser.state[parameter] = moments | {
                    "step": tensors[f"step.{name}"].to(parameter.device, copy=True)
                }
