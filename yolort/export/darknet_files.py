"""A model as Darknet's .cfg, .weights and .names."""

from pathlib import Path

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import atomic_together, write_text
from yolort.models.darknet.cfg import Section, render_cfg
from yolort.models.darknet.heads import with_spec
from yolort.models.darknet.network import Darknet
from yolort.models.darknet.weights import write_weights
from yolort.models.model import Model

_ORIGINAL_LAYERS = (
    "net convolutional connected maxpool avgpool route shortcut upsample reorg dropout cost region yolo softmax"
)
_ORIGINAL_ACTIVATIONS = "linear", "leaky", "logistic", "relu"
_LATER_KEYS = "scale_x_y", "new_coords", "group_id", "dilation", "stride_x", "stride_y", "weights_type"


def one_a_line(names: tuple[str, ...]) -> str:
    return "".join(" ".join(name.split()) + "\n" for name in names)


def _later_features(sections: list[Section]) -> set[str]:
    """What pjreddie's Darknet would skip or misread without a word."""
    found = {f"[{section.kind}]" for section in sections if section.kind not in _ORIGINAL_LAYERS.split()}
    found |= {key for section in sections for key in _LATER_KEYS if key in section.options}
    return found | ({section.text("activation", "linear") for section in sections} - set(_ORIGINAL_ACTIVATIONS))


def _plain(section: Section) -> Section:
    """Darknet is case-sensitive, and yolort is not."""
    options = {
        key: value if key == "tree" else "".join(value.lower().split()) for key, value in section.options.items()
    }
    return Section(section.kind, options)


def darknet_paths(cfg: Path) -> list[Path]:
    return [cfg, *(cfg.with_suffix(suffix) for suffix in (".weights", ".names", ".tree"))]


def export_darknet(model: Model, cfg: Path) -> list[Path]:
    network, spec = model.network, model.spec
    if not isinstance(network, Darknet):
        raise YolortError(f"{cfg}: this model is not made of Darknet's layers. Export it as .onnx.")
    _, weights, names, tree = darknet_paths(cfg)
    net, *layers = with_spec(network.sections, spec, tree.name if spec.tree else None)
    sections = [_plain(section) for section in (net.changed(batch=1, subdivisions=1), *layers)]
    if later := _later_features(sections):
        log.warning("It uses %s, so it needs AlexeyAB's Darknet, not pjreddie's.", ", ".join(sorted(later)))
    if any(section.kind == "reorg" for section in sections):
        log.warning("It uses [reorg], which hank-ai's Darknet does not have. Run it in AlexeyAB's.")
    texts = {names: one_a_line(spec.names), cfg: render_cfg(sections)}
    if spec.tree:
        labels = ("_".join(name.split()) for name in spec.names)
        texts[tree] = "".join(f"{label} {parent}\n" for label, parent in zip(labels, spec.tree.parents, strict=True))
    with atomic_together(weights, *texts) as (weights_scratch, *text_scratches):
        write_weights(network, weights_scratch, spec.resize == "letterbox")
        for scratch, text in zip(text_scratches, texts.values(), strict=True):
            write_text(scratch, text)
    return [cfg, weights, names, *([tree] if spec.tree else [])]
