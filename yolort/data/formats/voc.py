"""Pascal VOC: an XML file for each image, with or without ImageSets, in folders of any name."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import reading
from yolort.data.paths import closest, data_files, folded, is_namesake, outermost, parts, shared_tail, without_namesakes
from yolort.data.split import Collector, Label, Readers, class_name, number, turned_box
from yolort.data.split_names import SplitFolders, role
from yolort.images import is_image

_MIRROR = "Give the files different names, or lay the XML files out in the same folders as the images."


def open_folder(root: Path) -> Readers:
    folder = _Folder(root)
    if not folder.images and not any(path.is_dir() for path in root.iterdir()):
        folder = _Folder(root.parent, only=root)  # the annotations' own folder was given
    if folder.image_sets:
        return {split: functools.partial(folder.read_sets, files) for split, files in folder.image_sets.items()}
    splits = defaultdict(list)
    for path in folder.annotations:
        splits[folder.splits.split_of(path.parent)].append(path)
    return {split: functools.partial(folder.read_split, split, paths) for split, paths in splits.items()}


def open_image_set(path: Path) -> Readers:
    """One list under ImageSets."""
    return {role(path.stem) or path.stem: functools.partial(_Folder(image_set_root(path) or path).read_sets, [path])}


def image_set_root(path: Path) -> Path | None:
    """The dataset's folder, if `path` is in its ImageSets or ImageSets/Main."""
    sets = path.parent.parent if path.parent.name.lower() == "main" else path.parent
    return sets.parent if sets.name.lower() == "imagesets" and path.suffix.lower() == ".txt" else None


class _Folder:
    """The XML files, images and image sets under `root`. With `only`, the XML files of that folder alone."""

    def __init__(self, root: Path, only: Path | None = None) -> None:
        self.root = root
        self.annotations: list[Path] = []
        self.images: dict[str, list[Path]] = defaultdict(list)
        self.image_sets: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in data_files(root, depth=2 if only else None):
            if is_image(path):
                self.images[folded(path.stem)].append(path)
            elif path.suffix.lower() == ".xml" and only in (None, path.parent):
                self.annotations.append(path)
                self._by_stem[folded(path.stem)].append(path)
            elif image_set_root(path) and "_" not in path.stem:  # "cat_train.txt" is for the classification task
                self.image_sets[role(path.stem) or path.stem].append(path)
        self.splits = SplitFolders(root, (path.parent for path in self.annotations))
        self._image_folders = {image.parent for images in self.images.values() for image in images}
        self._image_folders -= {path.parent for path in self.annotations}  # a stray image there proves nothing
        self._nearest = functools.cache(self._nearest_images)

    def read_sets(self, files: list[Path], out: Collector) -> None:
        paths = []
        for file in files:
            entries = [(f"{file}:{line}", text, self._xml_path(text)) for line, text in out.listed(file)]
            found = [self._listed(where, written, image_set_root(file) or self.root) for where, _, written in entries]
            found = without_namesakes([written for _, _, written in entries], found)
            for (where, text, _), path in zip(entries, found, strict=True):
                if path:
                    paths.append(path)
                else:
                    out.drop(where, "image", f"there is no {text[:80]}.xml")
        self._read(paths, out)

    def _xml_path(self, line: str) -> list[str]:
        """The parts of the XML file's path for a line of an image set, which may end in the image's suffix."""
        *folders, name = parts(line) or [""]
        return [*folders, f"{name if folded(name) in self._by_stem else name.rpartition('.')[0]}.xml"]

    def _listed(self, where: str, written: list[str], root: Path) -> Path | None:
        """The XML file that a line of an image set names."""
        named = self._by_stem.get(folded(written[-1].removesuffix(".xml")), [])
        matches = closest(written, [path for path in named if path.is_relative_to(root)])
        if len(matches) > 1 and len(written) > shared_tail(written, matches[0].parts):
            return None  # it names a folder that none of them is in
        if len(matches) > 1:
            depth = min(len(path.parts) for path in matches)
            matches = [path for path in matches if len(path.parts) == depth]
        if len(matches) > 1:
            raise YolortError(f"{where}: could mean {matches[0]} or {matches[1]}. Write the folder before the name.")
        return matches[0] if matches else None

    def read_split(self, split: str, paths: list[Path], out: Collector) -> None:
        self._read(paths, out)
        used = set().union(*out.images_by_split.values(), out.listing.images)
        for images in self.images.values():
            if used.isdisjoint(images) and self.splits.split_of(images[0].parent) == split:
                out.listing.others.add(images[0])
                out.drop(images[0], "image", "it has no XML file")

    def _read(self, paths: list[Path], out: Collector) -> None:
        class_ids: dict[str, int] = {}
        records: list[tuple[Path, Path | None, list[Label], tuple[int, int] | None]] = []
        out.listing.others.update(paths)
        for path in paths:
            if out.only_listing and folded(path.stem) in self.images:
                records.append((path, self._image(path), [], None))
                continue
            root = _parse(path)
            if root.tag != "annotation":
                out.drop(path, "file", f"it holds <{root.tag}>, not <annotation>")
                continue
            width, height = (number(_text(root, f"size/{side}") or 0, str(path)) for side in ("width", "height"))
            size = (round(width), round(height)) if 0 < width * height < 2**62 else None
            labels = [_label(path, element, class_ids) for element in root.findall("object")]
            records.append((path, self._image(path), labels, size))
        out.names = dict(enumerate(sorted(class_ids)))
        renumbered = {class_ids[name]: k for k, name in out.names.items()}
        for path, image, labels, size in records:
            labels = [label._replace(class_id=renumbered[label.class_id]) for label in labels]
            if image:
                out.pair(path, image)
                out.add(str(path), image, labels, size)
            else:
                out.add_missing(str(path), str(path.with_suffix(".jpg")), labels, size)

    def _image(self, annotation: Path) -> Path | None:
        """The image of an XML file, unless another XML file is nearer to that image."""
        matches = self._nearest(annotation)
        if len(matches) > 1:
            stated = _stated_path(annotation)
            matches = closest(stated, matches) if stated else matches
        rivals = [
            (_nearness(other, image), other)
            for image in matches[:1]
            for other in self._by_stem.get(folded(image.stem), [])
            if other != annotation and image in self._nearest(other)
        ]
        if not matches or (rivals and max(rivals)[0] > _nearness(annotation, matches[0])):
            return None
        if len(matches) > 1:
            raise YolortError(f"{annotation}: could label {matches[0]} or {matches[1]}. {_MIRROR}")
        if rivals and max(rivals)[0] == _nearness(annotation, matches[0]):
            raise YolortError(f"{matches[0]}: could be labelled by {annotation} or {max(rivals)[1]}. {_MIRROR}")
        return matches[0]

    def _nearest_images(self, annotation: Path) -> list[Path]:
        """Those named like the XML file. Its <filename> comes second, being stale after any renaming."""
        named = self.images.get(folded(annotation.stem))
        if not named and (stated := _stated_path(annotation)):
            named = self.images.get(folded(Path(stated[-1]).stem))
        nearness = {image: _nearness(annotation, image) for image in named or []}
        best = max(nearness.values(), default=None)
        wanted, folders = annotation.parent.relative_to(self.root).parts, self._image_folders
        nearest = [image for image in nearness if nearness[image] == best and not is_namesake(image, wanted, folders)]
        return outermost(nearest, 1 + shared_tail(annotation.parent.parts, nearest[0].parent.parts)) if nearest else []


def _nearness(annotation: Path, image: Path) -> tuple[bool, bool, int, int, bool]:
    """Higher for an image that is more likely the XML file's."""
    above = shared_tail(annotation.parent.parts[::-1], image.parent.parts[::-1])
    is_mask = any(part.lower().startswith("segmentation") for part in image.parent.parts[above:])
    below = shared_tail(annotation.parent.parts, image.parent.parts)
    same_split = role(image.parent.name) == role(annotation.parent.name)
    return folded(image.stem) == folded(annotation.stem), not is_mask, above, below, same_split


def _stated_path(annotation: Path) -> list[str]:
    root = _parse(annotation)
    name = parts(_text(root, "filename"))
    return parts(_text(root, "folder")) + name if len(name) == 1 else name


def _text(element: Element, child: str) -> str:
    return (element.findtext(child) or "").strip()


def _label(path: Path, element: Element, class_ids: dict[str, int]) -> Label:
    where = f"{path}:{element.get('line')}"
    fields = {key: _text(element, key) for key in ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")}
    if missing := [key for key, text in fields.items() if not text]:
        raise YolortError(f"{where}: the object has no <{missing[0]}>. Add it, or remove the object.")
    name, *corners = fields.values()
    difficult = _text(element, "difficult").lower() in ("1", "1.0", "true", "yes")
    attributes = {_text(one, "name"): _text(one, "value") for one in element.findall("attributes/attribute")}
    xyxy = turned_box([number(text, where) for text in corners], number(attributes.get("rotation") or 0, where))
    return Label(where, class_ids.setdefault(class_name(name, where), len(class_ids)), xyxy, difficult)


class _Builder(TreeBuilder):
    """Gives each element its line, and its tag in lower case without a namespace."""

    expat: Any

    def start(self, tag: str, attrs: Any) -> Element:
        return super().start(tag.rpartition("}")[2].lower(), {"line": str(self.expat.CurrentLineNumber)})

    def end(self, tag: str) -> Element:
        return super().end(tag.rpartition("}")[2].lower())


def _parse(path: Path) -> Element:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    with reading(path):
        limits.check(path.stat().st_size, limits.TEXT_BYTES, f"{path}: the size in bytes", "Check the file.")
        content = path.read_bytes()
    builder = _Builder()
    parser = DefusedXMLParser(target=builder)
    builder.expat = parser.parser
    try:
        parser.feed(content)
        return parser.close()
    except ParseError as error:
        raise YolortError(f"{path}:{error.position[0]}: not valid XML ({error.msg}). Mend it.") from None
    except DefusedXmlException:
        raise YolortError(f"{path}: declares XML entities, which are not read. Remove its <!DOCTYPE>.") from None
    except (LookupError, ValueError) as error:
        raise YolortError(f"{path}: its encoding cannot be read ({error}). Save it as UTF-8.") from None
