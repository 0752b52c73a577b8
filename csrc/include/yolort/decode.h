// Raw heads to one record for each box that has a score over the threshold. All heads in one launch; no workspace.
#pragma once

#include "yolort/heads.h"

namespace yolort {

// Class scores are not copied out. NMS reads them from the heads, and only where `mask` says that they may pass.
struct Record {
  Box box;           // in input pixels; a rotated box before it is turned about its centre
  float factor;      // objectness, over the softmax's sum where there is one
  float shift;       // the softmax's largest logit
  int32_t label;     // the box's only class, whose score is Candidates::best; or -1: see `mask`
  float angle;       // of a rotated box
  uint64_t mask[2];  // bit (k mod 128) is set for each class k that passes
};

// 52 bytes a box, whatever the number of classes.
struct Candidates {
  float* best;      // [batch, boxes]: each box's highest passing score, or 0
  Record* records;  // [batch, boxes]: written where `best` is above 0
};

struct Thresholds {
  const Settings* settings;  // [batch]
  const float* class_conf;   // [batch, classes]: a score must be above this as well as Settings::conf
};

namespace cpu {
void decode(const Heads& heads, Thresholds thresholds, Candidates candidates);
}

namespace cuda {
void decode(const Heads& heads, Thresholds thresholds, Candidates candidates, Stream stream);
}

}  // namespace yolort
