"""Which keys of a cfg are understood, which are harmless at inference, and which must be refused."""

from yolort.common.console import log
from yolort.models.darknet.cfg import Section

# Keys that change the result in a way that is not implemented, each with the value that leaves it off.
_REFUSED = {
    "convolutional": dict.fromkeys(
        "binary xnor bin_output flipped antialiasing coordconv sway rotate stretch stretch_sway deform".split(), 0
    )
    | {"share_index": -1_000_000_000},
    "maxpool": {"maxpool_depth": 0, "maxpool_zero_nonmax": 0, "antialiasing": 0},
    "local_avgpool": {"antialiasing": 0},
    "reorg": {"flatten": 0, "extra": 0},
    "reorg3d": {"reverse": 0},
    "region": {"background": 0, "coords": 4, "new_coords": 0, "scale_x_y": 1},
    "softmax": {"spatial": 0, "groups": 1},
}
_REFUSED_EVERYWHERE = {"dontload": 0, "dontloadscales": 0, "numload": 0}

_POOL = "size stride stride_x stride_y padding pad"
_TRAINING_HEAD = (
    "jitter random resize max thresh absolute map rescore bias_match focal_loss label_smooth_eps max_delta "
    "object_scale noobject_scale class_scale coord_scale mask_scale log sqrt"
)
_KNOWN = {
    "convolutional": "filters size stride stride_x stride_y pad padding groups dilation batch_normalize cbn activation "
    "assisted_excitation dot angle grad_centr",
    "connected": "output batch_normalize activation",
    "maxpool": _POOL,
    "local_avgpool": _POOL,
    "route": "layers groups group_id",
    "shortcut": "from activation alpha beta weights_type weights_normalization",
    "upsample": "stride scale",
    "reorg": "stride reverse",
    "reorg3d": "stride",
    "scale_channels": "from scale_wh activation",
    "sam": "from activation",
    "softmax": "temperature tree",
    "region": f"anchors classes num softmax tree classfix {_TRAINING_HEAD}",
    "yolo": f"anchors classes num mask scale_x_y new_coords nms_kind beta_nms {_TRAINING_HEAD} ignore_thresh "
    "truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer cls_normalizer obj_normalizer delta_normalizer "
    "objectness_smooth counters_per_class show_details",
}
_KNOWN_EVERYWHERE = (
    "stopbackward onlyforward learning_rate dont_update burnin_update train_only_bn dontsave smooth clip"
)


def check_keys(section: Section) -> None:
    """Refuse the keys of a cfg file's section that would change the result, and report what is ignored."""
    for line, text in section.stray.items():
        log.warning("%s:%d: %r is not a key=value, and is ignored, as Darknet does.", section.source, line, text[:60])
    refused = _REFUSED.get(section.kind, {}) | _REFUSED_EVERYWHERE
    known = {*_KNOWN.get(section.kind, "").split(), *_KNOWN_EVERYWHERE.split()}
    for key in section.options:
        if (
            (key in refused and section.number(key, 0) != refused[key])
            or (key == "classfix" and section.number(key, 0) == -1)
            or (key == "weights_normalization" and section.text(key, "") != "none")
            or (key, section.kind) == ("tree", "softmax")
        ):
            raise section.error("changes the result and is not supported. Use a model trained without it.", key)
        if section.kind in _KNOWN and key not in known and key not in refused:
            log.warning("%s: [%s] %s is not a known key, and is ignored.", section.where(key), section.kind, key)
