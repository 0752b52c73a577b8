"""Whatever holds an image, as the arrays that the preprocess kernel reads. Pixels are not copied."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.cuda_threads import capture_lock
from yolort.core.preprocessing import Color

if TYPE_CHECKING:
    from PIL.Image import Image

ENCODED_TYPES = str, os.PathLike, bytes, bytearray, memoryview  # an image file's path, or its content
Encoded: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Image"
Matrix: TypeAlias = Literal["bt601", "bt709", "bt2020"]

LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}  # Kr, Kb
_DLPACK_CUDA = (2, 13)  # device memory and managed memory


@dataclass(frozen=True, eq=False)
class Frame:
    """A uint8 image, as NumPy arrays in host memory or torch tensors on a GPU, with any strides.

    Make one with `Frame.nv12` or `Frame.i420` to pass a decoder's output without converting it. Their `bits` is the
    depth of uint16 planes.
    """

    layout: Literal["bgr", "rgb", "nv12", "i420"]
    arrays: tuple[Any, ...]  # [height, width, channels]; or Y and [.., .., 2] UV; or Y, U and V
    matrix: Matrix = "bt601"
    full_range: bool = False
    native: tuple[str, tuple[Any, ...], tuple[float, float], bool] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.matrix not in LUMA_WEIGHTS:
            raise YolortError(f"the colour matrix is {self.matrix!r}. Use one of {', '.join(LUMA_WEIGHTS)}.")
        object.__setattr__(self, "native", (self.layout, self.arrays, LUMA_WEIGHTS[self.matrix], self.full_range))

    @classmethod
    def nv12(
        cls, y: Any, uv: Any, matrix: Matrix = "bt601", full_range: bool = False, bits: int | None = None
    ) -> "Frame":
        """From a luma plane, and chroma as [height / 2, width / 2, 2] or [height / 2, width]."""
        y, uv = _as_planes((y, uv), bits)
        return cls("nv12", (y, uv.reshape(len(uv), -1, 2) if uv.ndim == 2 else uv), matrix, full_range)

    @classmethod
    def i420(
        cls, y: Any, u: Any, v: Any, matrix: Matrix = "bt601", full_range: bool = False, bits: int | None = None
    ) -> "Frame":
        """From a luma plane, and two chroma planes of half its height and width."""
        return cls("i420", _as_planes((y, u, v), bits), matrix, full_range)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.arrays[0].shape[1], self.arrays[0].shape[0]

    @property
    def on_device(self) -> bool:
        return not isinstance(self.arrays[0], np.ndarray)

    def to_host(self) -> "Frame":
        return replace(self, arrays=tuple(array.cpu().numpy() for array in self.arrays)) if self.on_device else self

    def view(self, window: tuple[int, int, int, int]) -> "Frame":
        """The part with this left, top, right and bottom, in the same memory. In YUV, left and top must be even."""
        left, top, right, bottom = window
        pixels, *chroma = self.arrays
        halved = (plane[top // 2 : (bottom + 1) // 2, left // 2 : (right + 1) // 2] for plane in chroma)
        return replace(self, arrays=(pixels[top:bottom, left:right], *halved))

    def bgr(self) -> np.ndarray:
        """A new [height, width, 3] BGR array. It gives exactly the detections that this frame gives."""
        return _C.to_bgr(self.to_host().native)


class Array(Protocol):
    """An array or a tensor of any library."""

    @property
    def shape(self) -> Any: ...


FrameLike: TypeAlias = "Encoded | Frame | Array"


def is_encoded(image: Any) -> bool:
    """Whether it is a path, a file's bytes or a PIL image, whose pixels `as_frame` must decode into new memory."""
    return isinstance(image, ENCODED_TYPES) or hasattr(image, "getexif")


def as_frame(image: Any, color: Color | None = None, bits: int | None = None) -> Frame:
    """A path, an image file's bytes, a PIL image, an array or tensor as a `Frame`.

    Height x width x channels is BGR and channels x height x width is RGB, unless `color` says otherwise. An array's
    fourth channel is ignored. Paths and PIL images know their own colours. `bits` is the depth of 16-bit samples,
    where no file states it.
    """
    if isinstance(image, Frame):
        return image
    if color not in (None, "bgr", "rgb"):
        raise YolortError(f"color is {color!r}. Use 'bgr' or 'rgb'.")
    if is_encoded(image):
        from yolort import images

        read = images.to_rgb if hasattr(image, "getexif") else images.read_rgb
        return Frame("rgb", (read(image, bits),))
    array = _as_array(image)
    shape = tuple(array.shape)
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3 and shape[0] in (1, 3, 4) and shape[2] not in (1, 3, 4):
        array = array.swapaxes(0, 1).swapaxes(1, 2)
        color = color or "rgb"
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or 0 in shape:
        raise YolortError(f"a frame has the shape {shape}. Pass height x width x 3, 3 x height x width, or grey.")
    limits.check(array.shape[0] * array.shape[1], limits.IMAGE_PIXELS, "a frame's number of pixels", "Scale it down.")
    if _is_16_bit(array):
        from yolort.images import to_uint8

        array = to_uint8(array[:, :, :3], bits)
    return Frame(color or "bgr", (array,))


@dataclass
class FrameReader:
    """`as_frame` for the frames of one source. The first frame settles the depth, so a dark one later is accepted."""

    color: Color | None = None
    bits: int | None = None

    def __call__(self, image: Any) -> Frame:
        frame = as_frame(image, self.color, self.bits)
        self.bits = self.bits or 16  # without `bits`, a frame is read at 16 or refused
        return frame


def _as_planes(planes: Sequence[Any], bits: int | None) -> tuple[Any, ...]:
    """A decoder's planes in uint8. 16-bit planes are scaled together, so that they get one depth."""
    arrays = tuple(map(_as_array, planes))
    if not any(map(_is_16_bit, arrays)):
        return arrays
    if not all(map(_is_16_bit, arrays)):
        raise YolortError("a frame has both 8-bit and 16-bit planes. Pass planes of one type.")
    from yolort.images import to_uint8

    joined = to_uint8(np.concatenate([array.ravel() for array in arrays]), bits)
    parts = np.split(joined, np.cumsum([array.size for array in arrays[:-1]]))
    return tuple(part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True))


def _is_16_bit(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.uint16


def _as_array(source: Any) -> Any:
    """A uint8 or uint16 NumPy array, or a uint8 CUDA tensor that is ready on torch's current stream."""
    if not isinstance(source, np.ndarray):
        source = _from_foreign(source)
    if isinstance(source, np.ndarray) and source.dtype in (np.uint8, np.uint16):
        return source
    if str(source.dtype) != "torch.uint8":
        raise YolortError(f"a frame holds {source.dtype} values. Pass uint8 pixels from 0 to 255.")
    return source


def _from_foreign(source: Any) -> Any:
    if hasattr(source, "__dlpack_device__"):
        if source.__dlpack_device__()[0] not in _DLPACK_CUDA:
            return source.numpy(force=True) if hasattr(source, "is_cuda") else np.from_dlpack(source)
        import torch

        if isinstance(source, torch.Tensor):
            return source
        # torch has no negative strides, so those axes cross over reversed, and are turned back on the device.
        axes = _reversed_axes(getattr(source, "strides", None))
        forward = tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(max(axes, default=-1) + 1))
        # torch passes its current stream to __dlpack__, and the producer makes that stream wait for its work.
        return torch.from_dlpack(source[forward]).flip(axes) if axes else torch.from_dlpack(source)
    if hasattr(source, "__cuda_array_interface__"):
        return _from_cuda_array(source)
    hint = " cv2.imread gives None for a file that it cannot read." if source is None else ""
    raise YolortError(
        f"a frame is a {type(source).__name__}. Pass an array, a tensor, a PIL image, a path or bytes.{hint}"
    )


def _reversed_axes(strides: Sequence[int] | None) -> list[int]:
    return [axis for axis, stride in enumerate(strides or ()) if stride < 0]


def _from_cuda_array(source: Any) -> Any:
    import torch

    interface = dict(source.__cuda_array_interface__)
    if axes := _reversed_axes(strides := interface.get("strides") or ()):
        lowest = interface["data"][0] + sum((interface["shape"][axis] - 1) * strides[axis] for axis in axes)
        interface |= {"data": (lowest, interface["data"][1]), "strides": tuple(map(abs, strides))}
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=source))
    with capture_lock:
        torch.cuda.synchronize(tensor.device)  # this interface need not name the stream that wrote the pixels
    return tensor.flip(axes) if axes else tensor
