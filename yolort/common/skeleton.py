"""COCO's 17 keypoints of a person."""

VISIBLE = 0.5  # the confidence from which a keypoint is drawn, or written as a label
POINT_NAMES = (
    "nose",
    *(f"{side}_{part}" for part in "eye ear shoulder elbow wrist hip knee ankle".split() for side in ("left", "right")),
)
LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),  # the face
    *((5, 6), (5, 11), (6, 12), (11, 12)),  # the trunk
    *((5, 7), (7, 9), (6, 8), (8, 10)),  # the arms
    *((11, 13), (13, 15), (12, 14), (14, 16)),  # the legs
)
MIRRORED = (0, *(point + (1 if point % 2 else -1) for point in range(1, len(POINT_NAMES))))
# How far COCO's annotators differ on each point, as a share of the person's size.
SIGMAS = (0.026, *(sigma for sigma in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in "lr"))
