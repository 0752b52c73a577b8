#include "yolort/gather.h"

#include <algorithm>

#include "common/gathered.h"

namespace yolort::cpu {

void gather(const Heads& heads, const Gathering& gathering) {
  const int32_t* index = gathering.indices;
  float* row = gathering.rows;
  for (int image = 0; image < heads.batch; ++image) {
    for (int i = 0; i < gathering.capacity; ++i, ++index, row += gathering.width) {
      std::fill_n(row, gathering.width, 0.f);
      for (int column = 0; *index >= 0 && column < gathering.width; ++column) {
        row[column] = gathered_value(heads, gathering.geometry[image], image, *index, column);
      }
    }
  }
}

}  // namespace yolort::cpu
