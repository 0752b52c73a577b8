"""The largest inputs that yolort takes. Each is checked before anything of that size is allocated."""

from yolort.common.errors import YolortError

IMAGE_PIXELS = 150_000_000
INPUT_SIDE = 8192
LAYERS = 2000
CLASSES = 100_000
TENSOR_BYTES = 2**31 - 2**24  # one activation of one image, and all the weights together: an ONNX file holds 2 GiB
TEXT_BYTES = 16 * 2**20  # a cfg, names, tree, data, YAML or label file
ANNOTATION_BYTES = 4 * 2**30  # a file that lists a whole dataset
BATCH = 256
DETECTIONS = 1_000_000


def check(amount: int, limit: int, what: str, remedy: str) -> None:
    """Refuse an `amount` past its limit. `what` reads like "photo.jpg: the number of pixels"."""
    if amount > limit:
        raise YolortError(f"{what} is {amount:,}, over the limit of {limit:,}. {remedy}")
