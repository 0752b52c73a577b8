"""PyAV's frames as upright SDR `Frame`s with square pixels. Eight-bit 4:2:0 is neither converted nor copied."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from yolort.core.frame import Frame, Matrix

# By FFmpeg's AVColorSpace. Video that names no matrix (2) is BT.601, as it is to FFmpeg and OpenCV.
_MATRICES: dict[int, Matrix] = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
_FULL_RANGE = 2
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, by FFmpeg's AVColorTransferCharacteristic
# The colorimetric intent takes HDR's reference white to SDR's white. The perceptual one darkens the whole frame.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric:out_color_matrix=bt709"
_DIRECT = ("yuv420p", "yuvj420p", "nv12")
_DEEP_420 = ("yuv420p1", "p010", "p016")
_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _plane(plane: Any, channels: int = 1) -> np.ndarray:
    """A view that keeps the decoder's buffer alive. It is read-only, since later frames are predicted from it."""
    shape, strides = (plane.height, plane.width, channels), (plane.line_size, channels, 1)
    view = np.ndarray(shape, np.uint8, plane, 0, strides)
    view.flags.writeable = False
    return view if channels > 1 else view[..., 0]


def _flip(array: Any, axis: int) -> Any:
    return np.flip(array, axis) if isinstance(array, np.ndarray) else array.flip(axis)


def shown_width(width: int, pixel_aspect: Fraction | None) -> int:
    """The width at which a player shows a frame whose pixels are `pixel_aspect` times as wide as they are high."""
    if not pixel_aspect or abs(width * pixel_aspect - width) < 1:
        return width
    return max(2 * round(width * pixel_aspect / 2), 2)  # even, as 4:2:0 needs


class Converter:
    """For the frames of one stream. `threads` are for mapping HDR to SDR."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._sdr_graph: Any = None
        self._sdr_graph_input = ""
        self._reformatter = VideoReformatter()
        self._rotation: int | None = None
        self._transposed = self._flip_rows = self._flip_columns = False

    def __call__(self, decoded: Any, width: int) -> Frame:
        """`width` is the one at which the frame is shown, before it is turned."""
        if decoded.rotation != self._rotation:  # reading side data makes a reference cycle, so not on every frame
            self._read_orientation(decoded)
        if decoded.color_trc in _HDR_TRANSFERS:
            decoded = self._to_sdr(decoded)
        frame = self._as_stored(decoded, width)
        if not (self._transposed or self._flip_rows or self._flip_columns):
            return frame
        if frame.layout != "bgr" and any(side % 2 for side in frame.size):  # its chroma would not line up
            frame = Frame("bgr", (frame.bgr(),))
        return replace(frame, arrays=tuple(map(self._upright, frame.arrays)))

    def _read_orientation(self, decoded: Any) -> None:
        self._rotation = decoded.rotation
        matrix = decoded.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)  # the pixel at (x, y) is shown at (ax + cy, bx + dy)
        self._flip_columns, self._flip_rows = (c < 0, b < 0) if self._transposed else (a < 0, d < 0)

    def _upright(self, array: Any) -> Any:
        array = array.swapaxes(0, 1) if self._transposed else array
        array = _flip(array, 0) if self._flip_rows else array
        return _flip(array, 1) if self._flip_columns else array

    def _to_sdr(self, decoded: Any) -> Any:
        """Models are trained on SDR, and find less in the flat, pale values of HDR."""
        if decoded.format.name == "cuda":
            decoded = self._reformatter.reformat(decoded, format=decoded.sw_format.name)  # to host memory
        described = (
            f"video_size={decoded.width}x{decoded.height}:pix_fmt={decoded.format.name}:time_base=1"
            f":colorspace={decoded.colorspace}:range={decoded.color_range}"
        )
        if described != self._sdr_graph_input:  # a graph is kept, since its colour table is slow to make
            graph = av.filter.Graph()
            graph.threads = self._threads
            # Not to RGB, in which FFmpeg 8 garbles the mapped colours of a frame of odd width.
            steps = ("buffer", described), ("scale", _TO_SDR), ("format", "yuv420p"), ("buffersink", None)
            graph.link_nodes(*(graph.add(name, arguments) for name, arguments in steps))
            self._sdr_graph = graph
            self._sdr_graph_input = described
        self._sdr_graph.push(decoded)
        return self._sdr_graph.pull()

    def _as_stored(self, decoded: Any, width: int) -> Frame:
        name, matrix = decoded.format.name, _MATRICES.get(decoded.colorspace)
        full_range = decoded.color_range == _FULL_RANGE or name.startswith("yuvj")
        if name == "cuda":
            from yolort.video.reading.nvdec import device_planes

            name = decoded.sw_format.name
            if matrix and name == "nv12" and decoded.width == width and width % 2 == decoded.height % 2 == 0:
                return Frame("nv12", device_planes(decoded), matrix, full_range)
        ranges = {"src_color_range": decoded.color_range, "dst_color_range": decoded.color_range}
        if matrix and (name.startswith(_DEEP_420) or (name in _DIRECT and decoded.width != width)):
            decoded = self._reformatter.reformat(decoded, width, format="yuv420p", threads=1, **ranges)
        planes = decoded.planes if matrix and decoded.format.name in _DIRECT else ()
        if matrix and planes and planes[0].line_size > 0:
            if len(planes) == 2:
                return Frame("nv12", (_plane(planes[0]), _plane(planes[1], 2)), matrix, full_range)
            return Frame("i420", tuple(map(_plane, planes)), matrix, full_range)
        packed = self._reformatter.reformat(
            decoded, width, format="bgr24", interpolation=_ACCURATE, src_color_range=decoded.color_range, threads=1
        )
        return Frame("bgr", (packed.to_ndarray(),))
