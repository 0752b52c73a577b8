"""The plan file and the record beside it. docs/building.md gives the formats."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from yolort.common import limits, replacing
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic_together, compact_json, read_text, reading
from yolort.core.network.network import Network
from yolort.core.network.storage import network_from_json, network_to_json
from yolort.core.spec import Spec

FORMAT = 3
PRECISIONS = ("fp32", "fp16", "bf16", "int16", "int8")

_MAGIC = b"\x89yolort\n"
_DIGEST_BYTES = 32
_TENSORRT_MAGIC = re.compile(rb"[a-z]trt|.trt|trt.")
_NAME_MARKER = "yolort-plan:"
_NAME_BYTES = 4000  # TensorRT drops a name of 4,096 bytes or more
_CLASS_FIELDS = ("names", "tree")
_REBUILD = "Build it again with `yolort build`."


@dataclass(frozen=True)
class PlanInfo:
    """What a plan says of itself."""

    spec: Spec
    backend: str
    precision: str
    batch: int
    max_det: int  # the ceiling on a GPU
    head_shapes: list[tuple[int, int, int]]  # channels, rows, columns; of each head, and then of any prototypes
    built_for: dict[str, str] = field(default_factory=dict)  # the runtime and its version, and the GPU
    plugins: bool = False  # decode and NMS are layers of the TensorRT engine
    command: str = "yolort build"  # makes it again
    built: str = ""  # when, and by which yolort
    stride: int = 0  # a frame is padded only to a multiple of this. With 0, it is padded to the spec's size
    nms_indices: bool = False  # the engine has version 2 of the NMS plugin, which also gives "indices"
    batch_1_profile: bool = False  # the TensorRT engine has a second profile. Formats 1 and 2 do not say

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise YolortError(f"the precision {self.precision!r} is not known.")
        for name, value, limit in ("batch", self.batch, limits.BATCH), ("max_det", self.max_det, limits.DETECTIONS):
            if not isinstance(value, int) or not 1 <= value <= limit:
                raise YolortError(f"{name} is {value}. Use a whole number from 1 to {limit:,}.")
        if (
            not isinstance(self.stride, int)
            or self.stride < 0
            or any(side % (self.stride or 1) for side in self.spec.size)
        ):
            raise YolortError(f"the stride {self.stride} does not divide the input's size.")
        if len(self.head_shapes) != len(self.spec.heads) + self.spec.has_masks or not self.head_shapes:
            raise YolortError("a plan needs one output for each head, and at least one head.")
        for channels, rows, columns in self.head_shapes:
            limits.check(4 * channels * rows * columns, limits.TENSOR_BYTES, "a head's size in bytes", "Shrink it.")

    @property
    def is_half(self) -> bool:
        """Whether a GPU engine takes its input in fp16. Otherwise it is fp32."""
        return self.precision in ("fp16", "int8")

    @property
    def has_half_heads(self) -> bool:
        """Likewise its heads. Boxes that the network has decoded stay in fp32, since fp16 would lose whole pixels."""
        return self.is_half and all(head.layout.coding != "corners" for head in self.spec.heads)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "spec": self.spec.to_json()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "PlanInfo":
        fields = dict(fields)
        if (version := fields.pop("format")) > FORMAT:
            raise YolortError(f"it has format {version}, from a newer yolort. Upgrade yolort, or build it again.")
        shapes = [(int(channels), int(rows), int(columns)) for channels, rows, columns in fields["head_shapes"]]
        fields.update(spec=Spec.from_json(fields["spec"]), head_shapes=shapes)
        return cls(**fields)

    def as_network_name(self) -> str:
        """For a TensorRT engine. Classes that do not fit stay in the record, and their digest stands for them."""
        fields = self.to_json()
        fields["command"] = self.command[:800]
        if len(compact_json(fields)) > _NAME_BYTES:
            classes = {name: fields["spec"].pop(name) for name in _CLASS_FIELDS}
            fields["classes_sha256"] = _sha256(compact_json(classes).encode())
        name = _NAME_MARKER + compact_json(fields)
        limits.check(len(name), _NAME_BYTES + len(_NAME_MARKER), "the plan's description", "Use fewer anchors.")
        return name


@dataclass(frozen=True, eq=False)
class Plan:
    """A plan holds a `payload`, which is a TensorRT engine or an ONNX model; or a `network`, for the CPU kernels.

    One of format 2 has both.
    """

    path: Path
    info: PlanInfo
    payload: bytes = field(default=b"", repr=False)
    network: Network | None = None

    def cannot_run(self, cause: str) -> YolortError:
        return YolortError(f"{self.path}: {cause}. Rebuild it for this machine: {self.info.command}")

    def file_parts(self) -> list[bytes | memoryview]:
        """The plan's file, in pieces, so that the weights are not copied."""
        if _TENSORRT_MAGIC.match(self.payload):  # an engine stays bare, for trtexec and Triton
            return [self.payload]
        fields = self.info.to_json()
        body: Sequence[bytes | memoryview] = [self.payload]
        if self.network and not self.payload:
            fields["network"], body = network_to_json(self.network)
        description = compact_json(fields).encode()
        parts = [_MAGIC + len(description).to_bytes(4, "little") + description, *body]
        return [*parts, bytes.fromhex(_sha256(*parts))]

    def write(self, record: dict[str, Any]) -> None:
        """Both files are complete on disk before either replaces an earlier one."""
        parts = self.file_parts()
        record = {"plan_sha256": _sha256(*parts), "description": self.info.to_json(), **record}
        with atomic_together(self.path, record_path(self.path)) as (plan_scratch, record_scratch):
            with plan_scratch.open("wb") as file:
                file.writelines(parts)
            record_scratch.write_text(json.dumps(record, allow_nan=False) + "\n", encoding="utf-8")


def _sha256(*parts: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def record_path(plan: StrPath) -> Path:
    return Path(f"{plan}.json")


def _load_record(plan: Path) -> dict[str, Any]:
    path = record_path(plan)
    try:
        record = json.loads(read_text(path, 16 * limits.TEXT_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise YolortError(f"{path}: is damaged ({error}). Copy it again from where the plan was built.") from error
    if not isinstance(record, dict) or not isinstance(record.get("description"), dict) or "plan_sha256" not in record:
        raise YolortError(f"{path}: is not a build's record. Copy it again from where the plan was built.")
    return record


def read_record(plan: StrPath) -> dict[str, Any]:
    """The record of this very plan."""
    if not record_path(plan).exists():
        raise YolortError(f"{record_path(plan)}: is missing. Copy it along with the plan.")
    record = _load_record(Path(plan))
    with reading(plan), Path(plan).open("rb") as file:
        if record.get("plan_sha256") != hashlib.file_digest(file, "sha256").hexdigest():
            raise YolortError(f"{record_path(plan)}: is the record of another plan. Copy the two files together.")
    return record


def is_unverified(plan: StrPath) -> bool:
    """Whether the record beside a plan says that its engine could not be run where it was built."""
    try:
        return _load_record(Path(plan)).get("verification", True) is None and bool(read_record(plan))
    except YolortError:  # a plan runs without its record
        return False


def starts_like_a_plan(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(len(_MAGIC))
    return start == _MAGIC or bool(_TENSORRT_MAGIC.match(start))


def read_plan(path: StrPath) -> Plan:
    path = Path(path)
    with reading(path), path.open("rb") as file:
        start, size = file.read(len(_MAGIC) + 4), path.stat().st_size
        limits.check(size, 2 * limits.TENSOR_BYTES, f"{path}: the size in bytes", "Check that it is a plan.")
        try:
            if start.startswith(_MAGIC):
                header = file.read(min(int.from_bytes(start[-4:], "little"), size))
                payload = file.read(max(size - file.tell() - _DIGEST_BYTES, 0))
                if file.read().hex() != _sha256(start, header, payload):
                    raise YolortError(f"it fails its checksum, so it is damaged or truncated. {_REBUILD}")
                return _read_container(path, json.loads(header), payload)
            if _TENSORRT_MAGIC.match(start):
                file.seek(0)
                return _read_engine(path, file.read())
        except YolortError as error:
            raise YolortError(f"{path}: {error}") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ArithmeticError) as error:
            raise YolortError(f"{path}: its description is damaged. {_REBUILD}") from error
    raise YolortError(f"{path}: is not a yolort plan, or its start is damaged. Make one with `yolort build`.")


def _read_container(path: Path, fields: dict[str, Any], payload: bytes) -> Plan:
    described = fields.pop("network", None)
    program = fields.pop("program", None)
    info = PlanInfo.from_json(fields)
    if described:
        return Plan(path, info, network=network_from_json(described, payload))
    if b"location" in payload:  # the key by which an ONNX tensor names another file
        raise YolortError(f"its network refers to other files, as no plan of yolort's does. {_REBUILD}")
    if program:
        from yolort.core.network import format_2

        return Plan(path, info, payload, format_2.migrate(program, payload, info.spec))
    return Plan(path, info, payload)


def _read_engine(path: Path, engine: bytes) -> Plan:
    if (at := engine.find(_NAME_MARKER.encode() + b"{")) < 0:
        # TensorRT does not promise to store a network's name as plain text. The record has the description too.
        if record_path(path).exists() and (own := _load_record(path))["plan_sha256"] == _sha256(engine):
            return Plan(path, PlanInfo.from_json(own["description"]), engine)
        raise YolortError(
            "it is a TensorRT engine that yolort did not build, or it is truncated, or it needs "
            f"{record_path(path).name} beside it. {_REBUILD}"
        )
    fields, _ = json.JSONDecoder().raw_decode(engine[at + len(_NAME_MARKER) :][:_NAME_BYTES].decode("latin-1"))
    digest = fields.pop("classes_sha256", None)
    if digest and not record_path(path).exists():
        raise YolortError(f"its class list is in {record_path(path).name}, which is missing. Copy that along with it.")
    record = _load_record(path) if record_path(path).exists() else None
    if record and digest:
        classes = {name: record["description"]["spec"][name] for name in _CLASS_FIELDS}
        if _sha256(compact_json(classes).encode()) != digest:
            raise YolortError(f"{record_path(path).name} holds another plan's classes. Copy the two files together.")
        fields["spec"] |= classes
    if record and record["description"]["built"] == fields["built"] and record["plan_sha256"] != _sha256(engine):
        raise YolortError(f"it fails the checksum in its record, so it is damaged or truncated. {_REBUILD}")
    return Plan(path, PlanInfo.from_json(fields), engine)


def _is_own_engine(path: Path) -> bool:
    """Whether this is a TensorRT engine with yolort's description in it, which may have been copied with no record."""
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return bool(_TENSORRT_MAGIC.match(file.read(4))) and _NAME_MARKER.encode() in file.read()


def check_replaceable(path: Path) -> None:
    """A build replaces an earlier plan, but nothing else: `yolort build my.weights` must not cost the weights."""
    if path.is_dir():
        raise YolortError(f"{path}: is a folder. Name the plan to write, as in {path / 'engine.plan'}.")
    signature = re.escape(_MAGIC)
    if record_path(path).exists() or _is_own_engine(path):
        signature += b"|" + _TENSORRT_MAGIC.pattern
    replacing.check_replaceable(path, signature, "a plan", "Name the plan to write first, and the model with --model.")
    replacing.check_replaceable(record_path(path), rb'\{"plan_sha256": "', "a record", "Give the plan another name.")
