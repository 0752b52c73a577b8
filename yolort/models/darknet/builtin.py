"""The stock architectures. Layers are numbered as in Darknet's own cfgs, so its weights and backbone files load."""

from collections.abc import Callable, Sequence
from functools import partial

from yolort.models.darknet.cfg import Section
from yolort.models.darknet.heads import with_classes

COCO_NAMES = tuple(
    "person,bicycle,car,motorbike,aeroplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,"
    "chair,sofa,pottedplant,bed,diningtable,toilet,tvmonitor,laptop,mouse,remote,keyboard,cell phone,microwave,oven,"
    "toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush".split(",")
)
VOC_NAMES = tuple(
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,pottedplant,"
    "sheep,sofa,train,tvmonitor".split(",")
)

# Width, height, width, height, ...: in grid cells for YOLOv2 and in pixels for YOLOv3.
V2_ANCHORS = (0.57273, 0.677385, 1.87446, 2.06253, 3.33843, 5.47434, 7.88282, 3.52778, 9.77052, 9.16828)
V2_VOC_ANCHORS = (1.3221, 1.73145, 3.19275, 4.00944, 5.05587, 8.09892, 9.47112, 4.84053, 11.2364, 10.0071)
V2_TINY_VOC_ANCHORS = (1.08, 1.19, 3.42, 4.41, 6.63, 11.38, 9.42, 5.11, 16.62, 10.52)
V3_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
V3_TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
_FASTEST_ANCHORS = (12, 18, 37, 49, 52, 132, 115, 73, 119, 199, 242, 238)

Layers = list[Section]
_UPSAMPLE = Section.of("upsample", stride=2)
_PREDICT = Section.of("convolutional", filters=1, size=1, stride=1, pad=1, activation="linear")  # with_classes sizes it


def _conv(filters: int, size: int, stride: int = 1, **options: object) -> Section:
    usual = {"batch_normalize": 1, "filters": filters, "size": size, "stride": stride, "pad": 1, "activation": "leaky"}
    return Section.of("convolutional", **usual | options)


def _pool(size: int = 2, stride: int = 2) -> Section:
    return Section.of("maxpool", size=size, stride=stride)


def _route(*layers: int) -> Section:
    return Section.of("route", layers=layers)


def _region(anchors: Sequence[float]) -> Layers:
    return [_PREDICT, Section.of("region", anchors=anchors, num=len(anchors) // 2, coords=4, softmax=1, bias_match=1)]


def _yolo(anchors: Sequence[float], first: int, **options: object) -> Layers:
    mask = first, first + 1, first + 2
    return [_PREDICT, Section.of("yolo", mask=mask, anchors=anchors, num=len(anchors) // 2, **options)]


def _darknet19() -> Layers:
    layers = [_conv(32, 3), _pool(), _conv(64, 3)]
    for filters, pairs in (128, 1), (256, 1), (512, 2), (1024, 2):
        layers += [_pool(), _conv(filters, 3), *[_conv(filters // 2, 1), _conv(filters, 3)] * pairs]
    return layers


def _darknet53() -> Layers:
    layers, shortcut = [_conv(32, 3)], Section.of("shortcut", **{"from": -3}, activation="linear")
    for filters, blocks in (64, 1), (128, 2), (256, 8), (512, 8), (1024, 4):
        layers += [_conv(filters, 3, 2), *[_conv(filters // 2, 1), _conv(filters, 3), shortcut] * blocks]
    return layers


def _tiny() -> Layers:
    layers = [layer for filters in (16, 32, 64, 128, 256) for layer in (_conv(filters, 3), _pool())]
    return [*layers, _conv(512, 3), _pool(2, 1), _conv(1024, 3)]


def _yolov2(anchors: Sequence[float]) -> Layers:
    passthrough = [_route(-9), _conv(64, 1), Section.of("reorg", stride=2), _route(-1, -4)]
    return [*_darknet19(), _conv(1024, 3), _conv(1024, 3), *passthrough, _conv(1024, 3), *_region(anchors)]


def _yolov2_tiny(filters: int, anchors: Sequence[float]) -> Layers:
    return [*_tiny(), _conv(filters, 3), *_region(anchors)]


def _yolov3(spp: bool = False) -> Layers:
    layers = _darknet53()
    for filters, first_anchor, skip in (512, 6, None), (256, 3, 61), (128, 0, 36):
        if skip:
            layers += [_route(-4), _conv(filters, 1), _UPSAMPLE, _route(-1, skip)]
        narrow, wide = _conv(filters, 1), _conv(2 * filters, 3)
        layers += [narrow, wide, narrow]
        if spp and not skip:
            layers += [_pool(5, 1), _route(-2), _pool(9, 1), _route(-4), _pool(13, 1), _route(-1, -3, -5, -6), narrow]
        layers += [wide, narrow, wide, *_yolo(V3_ANCHORS, first_anchor)]
    return layers


def _tiny_heads(skip: int, first_anchor: int, **options: object) -> Layers:
    coarse = [_conv(256, 1), _conv(512, 3), *_yolo(V3_TINY_ANCHORS, 3, **options)]
    fine = [_route(-4), _conv(128, 1), _UPSAMPLE, _route(-1, skip), _conv(256, 3)]
    return [*coarse, *fine, *_yolo(V3_TINY_ANCHORS, first_anchor, **options)]


def _yolov4_tiny() -> Layers:
    layers, second_half = [_conv(32, 3, 2), _conv(64, 3, 2)], Section.of("route", layers=-1, groups=2, group_id=1)
    for filters in 64, 128, 256:
        half = _conv(filters // 2, 3)
        layers += [
            _conv(filters, 3),
            second_half,
            half,
            half,
            _route(-1, -2),
            _conv(filters, 1),
            _route(-6, -1),
            _pool(),
        ]
    return [*layers, _conv(512, 3), *_tiny_heads(23, 1, scale_x_y=1.05, nms_kind="greedynms")]


def _yolo_fastest(width: int) -> Layers:
    """Yolo-Fastest 1.1: inverted residual blocks, which its XL form makes twice as wide."""

    def linear(filters: int) -> Section:
        return _conv(filters, 1, activation="linear")

    def depthwise(filters: int, size: int, stride: int = 1) -> Section:
        return _conv(filters, size, stride, groups=filters)

    def block(inner: int, outer: int, stride: int = 1) -> Layers:
        return [_conv(inner * width, 1), depthwise(inner * width, 3, stride), linear(outer * width)]

    def head(filters: int, first_anchor: int) -> Layers:
        convolutions = [depthwise(filters, 5), linear(filters)] * 2
        return [*convolutions, *_yolo(_FASTEST_ANCHORS, first_anchor, nms_kind="greedynms")]

    dropout = Section.of("dropout", probability=0.15 if width == 1 else 0.2)
    residual = [dropout, Section.of("shortcut", **{"from": -5}, activation="linear")]
    layers, entering = [_conv(8 * width, 3, 2)], (8, 24, 32, 48, 96, 136)
    stages = (1, 8, 4, 1), (2, 32, 8, 2), (2, 48, 8, 2), (1, 96, 16, 4), (2, 136, 24, 4), (2, 224, 48, 5)
    for first_inner, (stride, inner, outer, repeats) in zip(entering, stages, strict=True):
        layers += [*block(first_inner, outer, stride), *[*block(inner, outer), *residual] * repeats]
    layers += [_pool(3, 1), _route(-2), _pool(5, 1), _route(-4), _pool(9, 1), _route(-1, -3, -5, -6), _conv(96, 1)]
    return [*layers, *head(96, 3), _route(-7), _UPSAMPLE, _route(-1, 80), *head(96 + 24 * width, 0)]


_MEAN, _SOFTMAX = Section.of("avgpool"), Section.of("softmax")
_IMAGENET_NAMES = tuple(f"class {k}" for k in range(1000))

# Each name's layers, input size and classes.
_MODELS: dict[str, tuple[Callable[[], Layers], int, tuple[str, ...]]] = {
    "yolov2": (partial(_yolov2, V2_ANCHORS), 416, COCO_NAMES),
    "yolov2-voc": (partial(_yolov2, V2_VOC_ANCHORS), 416, VOC_NAMES),
    "yolov2-tiny": (partial(_yolov2_tiny, 512, V2_ANCHORS), 416, COCO_NAMES),
    "yolov2-tiny-voc": (partial(_yolov2_tiny, 1024, V2_TINY_VOC_ANCHORS), 416, VOC_NAMES),
    "yolov3": (_yolov3, 416, COCO_NAMES),
    "yolov3-voc": (_yolov3, 416, VOC_NAMES),
    "yolov3-spp": (partial(_yolov3, spp=True), 608, COCO_NAMES),
    "yolov3-tiny": (lambda: [*_tiny(), *_tiny_heads(8, 0)], 416, COCO_NAMES),
    "yolov4-tiny": (_yolov4_tiny, 416, COCO_NAMES),
    "yolo-fastest": (partial(_yolo_fastest, 1), 320, COCO_NAMES),
    "yolo-fastest-xl": (partial(_yolo_fastest, 2), 320, COCO_NAMES),
    "darknet19": (lambda: [*_darknet19(), _PREDICT, _MEAN, _SOFTMAX], 224, _IMAGENET_NAMES),
    "darknet53": (lambda: [*_darknet53(), _MEAN, _PREDICT, _SOFTMAX], 224, _IMAGENET_NAMES),
}
BUILTIN = tuple(_MODELS)
CLASSIFIERS = ("darknet19", "darknet53")


def builtin_names(name: str) -> tuple[str, ...]:
    return _MODELS[name][2]


def builtin_sections(name: str, classes: int | None = None) -> list[Section]:
    layers, size, names = _MODELS[name]
    sections = [Section.of("net", width=size, height=size, channels=3), *layers()]
    return [Section(s.kind, s.options, name) for s in with_classes(sections, classes or len(names))]
