"""What type checkers see of the names that __init__.py imports on first use."""

from yolort import ops as ops
from yolort.backends.tensorrt.plugin_library import plugin_library as plugin_library
from yolort.common.errors import YolortError as YolortError
from yolort.compiler.build import build as build
from yolort.core.detections import Detections as Detections
from yolort.core.frame import Frame as Frame
from yolort.core.heads import Head as Head
from yolort.core.spec import Spec as Spec
from yolort.core.tree import Tree as Tree
from yolort.detector import Detector as Detector
from yolort.evaluation.evaluate import evaluate as evaluate
from yolort.models.load import load_model as load_model
from yolort.models.model import Model as Model
from yolort.training.train import train as train
from yolort.video.pipeline.stream import Stream as Stream
from yolort.video.pipeline.tracking import Tracker as Tracker
from yolort.video.result import Result as Result
from yolort.video.writing.writer import VideoWriter as VideoWriter

__version__: str
