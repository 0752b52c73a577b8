"""Between a cfg's [region] and [yolo] sections and a `Spec`, in both directions."""

from collections.abc import Sequence
from pathlib import Path

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import read_names
from yolort.core.heads import Head, darknet_channels
from yolort.core.spec import Spec
from yolort.core.tree import Tree, read_tree
from yolort.models.darknet.cfg import Section
from yolort.models.darknet.network import Darknet, input_size

_HEAD_KINDS = ("region", "yolo")


def head_sections(sections: Sequence[Section]) -> list[Section]:
    return [section for section in sections if section.kind in _HEAD_KINDS]


def _mask(section: Section) -> list[int]:
    count = section.integer("num", 1, most=1000)
    mask = [int(index) for index in section.numbers("mask")] if section.kind == "yolo" else []
    if not all(0 <= index < count for index in mask):
        raise section.error(f"names an anchor past num={count}. Correct one of them.", "mask")
    return mask or list(range(count))


def read_head(section: Section) -> Head:
    sides, mask = section.numbers("anchors"), _mask(section)
    if len(sides) < 2 * max(mask) + 2:
        raise section.error(f"has {len(sides)} numbers but needs {2 * max(mask) + 2}. List every pair.", "anchors")
    anchors = tuple((sides[2 * index], sides[2 * index + 1]) for index in mask)
    scale_xy, new_coords, softmax = section.number("scale_x_y", 1), section.flag("new_coords"), section.flag("softmax")
    try:
        if section.kind == "region":
            return Head("region", anchors, softmax=softmax or "tree" in section.options)
        return Head("yolo", anchors, scale_xy, new_coords)
    except YolortError as error:
        raise section.error(f"is not usable: {error}") from error


def class_count(network: Darknet) -> int:
    """As the cfg states it, checked against the channels that reach each head."""
    shapes = network.shapes(input_size(network.sections[0]))
    if network.is_classifier:
        channels, height, width = shapes[network.outputs[0]]
        return channels * height * width
    sections = [network.steps[index].section for index in network.outputs]
    classes = sections[0].integer("classes", 20, most=limits.CLASSES)
    for index, section in zip(network.outputs, sections, strict=True):
        if section.integer("classes", 20) != classes or section.kind not in _HEAD_KINDS:
            raise section.error(f"differs from the first head's {classes} classes. Make them equal.", "classes")
        anchors = len(_mask(section))
        if shapes[index].channels != (wanted := darknet_channels(anchors, classes)):
            raise section.error(
                f"gets {shapes[index].channels} channels, but {anchors} anchors and {classes} classes need "
                f"{wanted}. Set filters={wanted} in the layer before it, "
                "or correct classes."
            )
    return classes


def diou_beta(sections: Sequence[Section]) -> float:
    """The last head decides. Darknet's "greedynms" is DIoU too."""
    last = (head_sections(sections) or sections)[-1]
    betas = {"default": 0.0, "greedynms": 0.6, "diounms": last.number("beta_nms", 0.6)}
    if (kind := last.text("nms_kind", "default")) not in betas:
        raise last.error(f"is not supported. Use one of {', '.join(betas)}.", "nms_kind")
    return betas[kind]


def cfg_tree(sections: Sequence[Section], classes: int) -> tuple[Tree, tuple[str, ...]] | None:
    """The tree that a cfg names. Darknet looks from the working directory; beside the cfg comes first here."""
    section = next((section for section in head_sections(sections) if "tree" in section.options), None)
    if section is None:
        return None
    folder, named = Path(section.source).parent, Path(section.options["tree"].replace("\\", "/"))
    places = folder / named, folder.parent / named, folder / named.name, named
    if (path := next((place for place in places if place.is_file()), None)) is None:
        raise section.error(f"is not found. Put {named.name} beside the cfg.", "tree")
    tree, names = read_tree(path)
    if len(names) != classes:
        raise section.error(f"does not match {path}, which has {len(names)} classes. Correct one.", "classes")
    twin = path.with_suffix(".names")  # as 9k.names spells out the ids in 9k.tree
    spelled_out = read_names(twin) if twin.is_file() else ()
    return tree, spelled_out if len(spelled_out) == classes else names


def with_classes(sections: Sequence[Section], classes: int, anchors: Sequence[int] | None = None) -> list[Section]:
    """With `classes` set, and the `filters` before each head derived from it and from each head's anchor count."""
    result, counts = list(sections), iter(anchors or ())
    for index, section in enumerate(sections):
        if section.kind not in (*_HEAD_KINDS, "softmax"):
            continue
        before = [i for i in range(index) if sections[i].kind in ("convolutional", "connected")]
        if not before:
            raise section.error("has no convolution before it. Pass the whole cfg.")
        filters = classes
        if section.kind != "softmax":
            result[index] = section.changed(classes=classes)
            filters = darknet_channels(next(counts) if anchors else len(_mask(section)), classes)
        key = "filters" if sections[before[-1]].kind == "convolutional" else "output"
        result[before[-1]] = sections[before[-1]].changed(**{key: filters})
    return result


def with_spec(sections: Sequence[Section], spec: Spec, tree_file: str | None = None) -> list[Section]:
    """The cfg that says what `spec` says."""
    result = with_classes(sections, spec.classes, [len(head.anchors) for head in spec.heads])
    result[0] = result[0].changed(
        width=spec.size[0], height=spec.size[1], letter_box=spec.resize == "letterbox" or None
    )
    shared = [anchor for head in spec.heads if head.kind == "yolo" for anchor in head.anchors]
    places = [index for index, section in enumerate(result) if section.kind in _HEAD_KINDS]
    first = 0
    for index, head in zip(places, spec.heads, strict=True):
        section = Section(head.kind, result[index].options).changed(map=None, tree=tree_file)
        if head.kind == "region":
            result[index] = section.changed(
                anchors=head.anchors, num=len(head.anchors), softmax=head.softmax, mask=None
            )
            continue
        mask, first = list(range(first, first + len(head.anchors))), first + len(head.anchors)
        result[index] = section.changed(
            anchors=shared,
            num=len(shared),
            mask=mask,
            scale_x_y=None if head.scale_xy == 1 else head.scale_xy,
            new_coords=head.new_coords or None,
            nms_kind="diounms" if spec.diou_beta else None,
            beta_nms=spec.diou_beta or None,
        )
    return result
