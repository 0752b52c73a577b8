"""Small seeded detectors, each with the layout of one exporter's files."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from yolort.graph.writer import GraphWriter

WIDTH, HEIGHT = 96, 64
STRIDES = 8, 16
ANCHORS = {8: [(10, 13), (16, 30), (33, 23)], 16: [(30, 61), (62, 45), (59, 50)]}
NAMES = {"names": "{0: 'ant', 1: 'bee', 2: 'cat'}"}
V5 = NAMES | {"stride": "16"}
ULTRALYTICS = V5 | {"task": "detect", "imgsz": f"[{HEIGHT}, {WIDTH}]"}


def cells(stride):
    """[rows * columns, 2]."""
    return np.stack(np.meshgrid(np.arange(WIDTH // stride), np.arange(HEIGHT // stride)), -1).reshape(-1, 2) * 1.0


CELLS = np.concatenate([cells(stride) for stride in STRIDES])
STRIDE_OF = np.concatenate([np.full((len(cells(stride)), 1), float(stride)) for stride in STRIDES])


class Net(GraphWriter):
    """A body with two levels, `features`, and a fixed batch, to which a layout adds its heads and tail."""

    def __init__(self, stem="plain", block=None, gain=1.0, batch=1, opset=17, channels=3):
        image = helper.make_tensor_value_info("images", TensorProto.FLOAT, [batch, channels, HEIGHT, WIDTH])
        super().__init__(helper.make_graph([], "test", [image], []), "t")
        self.random, self.batch, self.opset, self.channels = (
            np.random.default_rng(0),
            batch,
            opset,
            {"images": channels},
        )
        x = "images"
        if stem == "focus":
            parts = [
                self.Slice(self.Slice(x, [r], [999], [2], [2]), [c], [999], [3], [2]) for c in (0, 1) for r in (0, 1)
            ]
            self.channels[x := self.Concat(*parts, axis=1)] = 12
        elif stem == "bgr bytes":
            self.channels[x := self.Div(self.Gather(x, [2, 1, 0], axis=1), 255.0)] = 3
        x = self.layer(x, 8, 3, 1 if stem == "focus" else 2, gain * 3)
        fine = self.layer(self.layer(x, 8, 3, 2), 16, 3, 2)
        coarse = self.layer(fine, 16, 3, 2)
        coarse = self.Add(coarse, block(self, coarse)) if block else coarse
        scales = [1.0, 1.0, 2.0, 2.0]
        if opset < 9:
            up = self.Upsample(coarse, scales=scales)
        elif opset < 11:
            up = self.node("Upsample" if opset == 9 else "Resize", coarse, scales)
        else:
            up = self.Resize(coarse, np.zeros(0), scales)
        self.channels[coarse], self.channels[fine := self.Concat(up, fine, axis=1)] = 16, 32
        self.features = {8: fine, 16: coarse}

    def conv(self, x, filters, size=1, stride=1, gain=1.0, bias=0.0):
        weight = self.random.normal(0, gain / np.sqrt(self.channels[x]) / size, (filters, self.channels[x], size, size))
        y = self.Conv(x, weight, self.random.normal(bias, 0.2, filters), strides=[stride] * 2, pads=[size // 2] * 4)
        self.channels[y] = filters
        return y

    def layer(self, x, filters, size, stride, gain=1.5):
        statistics = self.random.uniform([[0.8], [-0.2], [-0.2], [0.8]], [[1.2], [0.2], [0.2], [1.2]], (4, filters))
        y = self.BatchNormalization(self.conv(x, filters, size, stride, gain), *statistics)
        self.channels[y := self.Mul(y, self.Sigmoid(self.Identity(y)))] = filters
        return y

    def columns(self, x, start, end, axis):
        if self.opset < 10:
            return self.Slice(x, starts=[start], ends=[end], axes=[axis])
        return self.Slice(x, [start], [end], [axis])

    def flat(self, filters, **options):
        """One more convolution at each level, as [batch, filters, cells]."""
        parts = [self.conv(x, filters, **options) for x in self.features.values()]
        return self.Concat(*(self.Reshape(part, [self.batch, filters, -1]) for part in parts), axis=2)

    def several(self, kind, inputs, count, **attributes):
        outputs = [self._name() for _ in range(count)]
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.graph.node.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def model(self, outputs, metadata=None, producer=""):
        for name, value in outputs.items():
            if name != value:
                self.node("Identity", value, output=name)
            self.graph.output.append(helper.make_empty_tensor_value_info(name))
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=8, producer_name=producer)
        helper.set_model_props(model, metadata or {})
        return model


def attention(net, x):
    tokens = net.Reshape(x, [net.batch, 2, 8, -1])
    weights = net.Softmax(net.Mul(net.MatMul(net.Transpose(tokens, perm=[0, 1, 3, 2]), tokens), 0.3), axis=-1)
    return net.Reshape(net.MatMul(tokens, net.Transpose(weights, perm=[0, 1, 3, 2])), net.Shape(x))


def shuffle(net, x):
    """ShuffleNet's, which moves the batch away from the first axis."""
    pairs = net.Transpose(net.Reshape(x, [net.batch * 8, 2, -1]), perm=[1, 0, 2])
    halves = net.Reshape(pairs, [2, -1, 8, HEIGHT // 16, WIDTH // 16])
    return net.Concat(net.Gather(halves, 1), net.Gather(halves, 0), axis=1)


def mish(net, x):
    return net.Mul(x, net.Tanh(net.Softplus(x)))


def anchor_free(net, classes=3, bins=16, corners=False, offset=0.5):
    """Boxes, [batch, 4, cells], and scores, [batch, classes, cells]."""
    sides = net.flat(4 * bins, bias=1.5 if bins == 1 else 0, gain=0.3 if bins == 1 else 1)
    if bins > 1:
        shares = net.Softmax(net.Transpose(net.Reshape(sides, [net.batch, 4, bins, -1]), perm=[0, 2, 1, 3]), axis=1)
        sides = net.Reshape(net.Conv(shares, np.arange(bins).reshape(1, -1, 1, 1) * 1.0), [net.batch, 4, -1])
    first = net.Sub(CELLS.T[None] + offset, net.columns(sides, 0, 2, 1))
    second = net.Add(CELLS.T[None] + offset, net.columns(sides, 2, 4, 1))
    box = (first, second) if corners else (net.Div(net.Add(first, second), 2.0), net.Sub(second, first))
    return net.Mul(net.Concat(*box, axis=1), STRIDE_OF.T), net.Sigmoid(net.flat(classes, bias=-1))


def v8(metadata=ULTRALYTICS, net=None, extra=0, masks=False, **options):
    net = net or Net()
    parts = [*anchor_free(net, **options), *([net.flat(extra)] if extra else [])]
    outputs = {"output0": net.Concat(*parts, axis=1)}
    return net.model(outputs | (_prototypes(net, extra) if masks else {}), metadata)


def _prototypes(net, count):
    return {"output1": net.Resize(net.conv(net.features[8], count), "", [1.0, 1, 2, 2])}


def v9_dual():
    net = Net()
    return net.model({name: net.Concat(*anchor_free(net), axis=1) for name in ("auxiliary", "output0")}, V5)


def v6(net=None):
    boxes, scores = anchor_free(net := net or Net(), bins=1)
    table = net.Concat(boxes, np.ones((1, 1, len(CELLS))), scores, axis=1)
    return net.model({"outputs": net.Transpose(table, perm=[0, 2, 1])})


def pose(points=5, confidence=True, scale=2.0, offset=0.0):
    """YOLOv8's by default. YOLO26 has a scale of 1 and an offset of 0.5."""
    net = Net()
    boxes, scores = anchor_free(net, classes=1)
    raw = net.Reshape(net.flat(points * (2 + confidence)), [1, points, 2 + confidence, -1])
    places = net.Mul(net.Add(net.Mul(net.columns(raw, 0, 2, 2), scale), CELLS.T + offset), STRIDE_OF.T)
    parts = [places, net.Sigmoid(net.columns(raw, 2, 3, 2))] if confidence else [places]
    keypoints = net.Reshape(net.Concat(*parts, axis=2), [1, points * (2 + confidence), -1])
    metadata = {"task": "pose", "names": "{0: 'person'}", "kpt_shape": f"[{points}, {2 + confidence}]"}
    return net.model({"output0": net.Concat(boxes, scores, keypoints, axis=1)}, ULTRALYTICS | metadata)


def rotated(logistic=True, turn=1.0):
    """YOLOv8's by default; YOLO26's angle has no logistic. A `turn` of -1 turns the centre's offset the wrong way."""
    net = Net()
    sides = net.flat(4, bias=1.5, gain=0.3)
    angle = net.Mul(net.Sub(net.Sigmoid(net.flat(1)), 0.25), np.pi) if logistic else net.flat(1)
    first, second = net.columns(sides, 0, 2, 1), net.columns(sides, 2, 4, 1)
    x, y = (net.columns(net.Div(net.Sub(second, first), 2.0), at, at + 1, 1) for at in (0, 1))
    cos, sin = net.Cos(angle), net.Mul(net.Sin(angle), turn)
    offset = net.Concat(net.Sub(net.Mul(x, cos), net.Mul(y, sin)), net.Add(net.Mul(x, sin), net.Mul(y, cos)), axis=1)
    boxes = net.Mul(net.Concat(net.Add(offset, CELLS.T[None] + 0.5), net.Add(first, second), axis=1), STRIDE_OF.T)
    table = net.Concat(boxes, net.Sigmoid(net.flat(3, bias=-1)), angle, axis=1)
    return net.model({"output0": table}, ULTRALYTICS | {"task": "obb"})


def segment():
    return v8(ULTRALYTICS | {"task": "segment"}, extra=8, masks=True)


def _rows(net):
    table = net.Transpose(net.Concat(*anchor_free(net, bins=1, corners=True), axis=1), perm=[0, 2, 1])
    return net.several("Split", [table, [4, 3]], 2, axis=2)


def _with_labels(net, boxes, best, labels):
    return net.Concat(boxes, best, net.Cast(labels, to=TensorProto.FLOAT), axis=2)


def end_to_end(metadata=ULTRALYTICS, scale=1.0, agnostic=False):
    boxes, scores = _rows(net := Net(block=attention))
    ranked = net.Flatten(net.ReduceMax(scores, axes=[2]) if agnostic else scores)
    best, at = (net.Unsqueeze(one, [2]) for one in net.several("TopK", [ranked, [100]], 2))
    labels = net.GatherElements(net.ArgMax(scores, axis=2), at, axis=1) if agnostic else net.Mod(at, 3)
    chosen = net.GatherElements(boxes, net.Tile(at if agnostic else net.Div(at, 3), [1, 1, 4]), axis=1)
    return net.model({"output0": _with_labels(net, net.Mul(chosen, scale), best, labels)}, metadata)


def deepstream():
    boxes, scores = _rows(net := Net())
    return net.model({"output": _with_labels(net, boxes, net.ReduceMax(scores, axes=[2]), net.ArgMax(scores, axis=2))})


def _anchor_based(net, classes, extra, decode):
    """Each level as [batch, anchors, cells, entries], with `decode` giving its first four entries."""
    levels, entries = [], 5 + classes + extra
    for stride, x in net.features.items():
        raw = net.Mul(net.conv(x, 3 * entries, gain=0.7), net.random.uniform(0.9, 1.1, (1, 3 * entries, 1, 1)))
        raw = net.Transpose(net.Reshape(raw, [net.batch, 3, entries, -1]), perm=[0, 1, 3, 2])
        box = decode(
            net.columns(raw, 0, 2, 3), net.columns(raw, 2, 4, 3), stride, np.array(ANCHORS[stride], float)[:, None]
        )
        rest = [
            net.Sigmoid(net.columns(raw, 4, 5 + classes, 3)),
            *([net.columns(raw, 5 + classes, 99, 3)] * bool(extra)),
        ]
        levels.append(net.Reshape(net.Concat(*box, *rest, axis=3), [net.batch, -1, entries]))
    return net.Concat(*levels, axis=1)


def _v5_table(net, classes=3, extra=0, power=2.0):
    def decode(xy, wh, stride, anchors):
        centre = net.Mul(net.Add(net.Mul(net.Sigmoid(xy), 2.0), cells(stride) - 0.5), float(stride))
        return centre, net.Mul(net.Pow(net.Mul(net.Sigmoid(wh), 2.0), power), anchors)

    return _anchor_based(net, classes, extra, decode)


def v5(metadata=V5, net=None, masks=0, **options):
    table = _v5_table(net := net or Net(), extra=masks, **options)
    return net.model({"output0": table} | (_prototypes(net, masks) if masks else {}), metadata)


def v7_end_to_end(plugin=False):
    table = _v5_table(net := Net())
    boxes, scores = net.columns(table, 0, 4, 2), net.Mul(net.columns(table, 5, 8, 2), net.columns(table, 4, 5, 2))
    if plugin:
        outputs = net.several(
            "EfficientNMS_TRT", [boxes, scores], 4, domain="TRT", iou_threshold=0.6, score_threshold=0.3
        )
        return net.model(dict(zip(("num_dets", "det_boxes", "det_scores", "det_classes"), outputs, strict=True)))
    kept = net.NonMaxSuppression(boxes, net.Transpose(scores, perm=[0, 2, 1]), [100], [0.6], [0.3], center_point_box=1)
    return net.model({"boxes": boxes, "scores": scores, "indices": kept})


def with_nms(agnostic=False, best_class=False, before=None, after=None, most=1000):
    """Rows of image, class, score and corners. `before` changes the scores that the NMS sees, `after` its rows."""
    table = (net := Net()).Concat(*anchor_free(net, corners=True, bins=1), axis=1)
    boxes, scores = net.Transpose(net.columns(table, 0, 4, 1), perm=[0, 2, 1]), net.columns(table, 4, 7, 1)
    scores = before(net, scores) if before else scores
    best = net.ReduceMax(scores, axes=[1])
    if best_class:
        scores = net.Mul(scores, net.Cast(net.Equal(scores, best), to=TensorProto.FLOAT))
    kept = net.NonMaxSuppression(boxes, best if agnostic else scores, [most], [0.4], [0.3])
    label = net.GatherND(net.ArgMax(scores, axis=1), kept) if agnostic else net.Gather(kept, 1, axis=1)
    numbers = [net.Cast(one, to=TensorProto.FLOAT) for one in (net.Gather(kept, 0, axis=1), label)]
    columns = [net.Unsqueeze(one, [1]) for one in (*numbers, net.GatherND(best if agnostic else scores, kept))]
    rows = net.Concat(*columns, net.GatherND(boxes, net.Gather(kept, [0, 2], axis=1)), axis=1)
    return net.model({"output": after(net, rows) if after else rows})


def with_landmarks(between=False):
    """As face detectors have them: after the scores, or between objectness and the classes."""
    table = _v5_table(net := Net(), classes=2, extra=10)
    grid = np.concatenate([np.tile(cells(stride) * stride, (3, 5)) for stride in STRIDES])
    points = net.Add(net.columns(table, 7, 17, 2), grid[None])
    before, after = net.columns(table, 0, 5, 2), net.columns(table, 5, 7, 2)
    parts = [before, points, after] if between else [before, after, points]
    return net.model({"output0": net.Concat(*parts, axis=2)}, ULTRALYTICS | {"names": "['face', 'mask']"})


def v7_plain():
    net = Net()
    heads = [net.Reshape(net.conv(x, 24), [1, 3, 8, HEIGHT // stride, -1]) for stride, x in net.features.items()]
    return net.model({f"output{i}": net.Transpose(head, perm=[0, 1, 3, 4, 2]) for i, head in enumerate(heads)})


def darknet(classes=3):
    net = Net(block=mish)

    def decode(xy, wh, stride, anchors):
        centre = net.Mul(net.Add(net.Mul(net.Sigmoid(xy), 1.05), cells(stride) - 0.025), float(stride))
        half = net.Mul(net.Exp(wh), anchors / 2)
        return [net.Div(corner, [float(WIDTH), HEIGHT]) for corner in (net.Sub(centre, half), net.Add(centre, half))]

    table = _anchor_based(net, classes, 0, decode)
    scores = net.Mul(net.columns(table, 5, 5 + classes, 2), net.columns(table, 4, 5, 2))
    return net.model({"confs": scores, "boxes": net.Unsqueeze(net.columns(table, 0, 4, 2), [2])})


def darknet_without_boxes(scale=" scale_x_y=1.2"):
    net = Net()
    outputs = {f"yolo_{i}": net.conv(x, 24) for i, x in enumerate(net.features.values())}
    model = net.model(outputs, producer="Darknet/YOLO ONNX Export Tool")
    for node, mask in zip(model.graph.node[-2:], ("0,1,2", "3,4,5"), strict=True):
        node.doc_string = f"a.cfg line #9 classes=3 mask={mask} anchors=10,13,16,30,33,23,30,61,62,45,59,50{scale}"
    return model


def yolox(classes=3, decoded=False, gain=1 / 255):
    net, levels = Net("focus", gain=gain, opset=11), []
    for x in net.features.values():
        parts = net.conv(x, 4, gain=0.5, bias=0.5), net.Sigmoid(net.conv(x, 1)), net.Sigmoid(net.conv(x, classes))
        levels.append(net.Reshape(net.Concat(*parts, axis=1), [1, 5 + classes, -1]))
    table = net.Transpose(net.Concat(*levels, axis=2), perm=[0, 2, 1])
    if decoded:
        centre = net.Mul(net.Add(net.columns(table, 0, 2, 2), CELLS), STRIDE_OF)
        size = net.Mul(net.Exp(net.columns(table, 2, 4, 2)), STRIDE_OF)
        table = net.Concat(centre, size, net.columns(table, 4, 99, 2), axis=2)
    return net.model({"output": table})


def classifier():
    net = Net()
    return net.model({"output0": net.Softmax(net.Flatten(net.GlobalAveragePool(net.conv(net.features[16], 10))))})


def saved(model, folder, **options):
    onnx.save(model, path := folder / "model.onnx", **options)
    return path
