#include "yolort/preprocess.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/pixels.h"
#include "cpu/vectorised.h"

namespace yolort::cpu {
namespace {

// The order in which a frame's three channels lie side by side, if they do: then one load fetches a pixel.
enum class Packing { kNone, kRgb, kBgr };

Packing packing_of(const Frame& frame) {
  const Plane* planes = frame.planes;
  if (frame.is_yuv || planes[0].pixel_stride < 3 || planes[0].pixel_stride > 4) return Packing::kNone;
  const auto step = planes[1].data - planes[0].data;
  if (planes[2].data - planes[1].data != step) return Packing::kNone;
  return step == 1 ? Packing::kRgb : step == -1 ? Packing::kBgr : Packing::kNone;
}

YOLORT_VECTORISED void convert(uint32_t* __restrict pixels, int count, const YuvMatrix matrix) {
  for (int i = 0; i < count; ++i) pixels[i] = yuv_to_rgb(pixels[i], matrix);
}

// Chroma samples are `kStep` bytes apart.
template <int kStep>
YOLORT_INLINE void convert_planes(const uint8_t* __restrict luma, const uint8_t* __restrict u,
                                  const uint8_t* __restrict v, int pairs, const YuvMatrix matrix,
                                  uint32_t* __restrict pixels) {
  for (int i = 0; i < pairs; ++i) {
    const uint32_t chroma = u[kStep * i] << 8 | v[kStep * i] << 16;
    pixels[2 * i] = yuv_to_rgb(luma[2 * i] | chroma, matrix);
    pixels[2 * i + 1] = yuv_to_rgb(luma[2 * i + 1] | chroma, matrix);
  }
}

// Whether the frame is I420 or NV12 as decoders lay them out, whose rows convert in vectors.
bool has_dense_planes(const Frame& frame) {
  const Plane* planes = frame.planes;
  return frame.is_yuv && planes[0].pixel_stride == 1 && planes[1].pixel_stride == planes[2].pixel_stride &&
         (planes[1].pixel_stride == 1 || planes[1].pixel_stride == 2);
}

// All of source row y, as RGB.
YOLORT_VECTORISED void fetch_row(const Frame frame, int y, uint32_t* __restrict pixels) {
  const Plane* planes = frame.planes;
  const int pairs = has_dense_planes(frame) ? frame.width / 2 : 0;
  if (pairs) {
    const uint8_t* luma = planes[0].data + y * planes[0].row_stride;
    const uint8_t *u = planes[1].data + y / 2 * planes[1].row_stride,
                  *v = planes[2].data + y / 2 * planes[2].row_stride;
    planes[1].pixel_stride == 1 ? convert_planes<1>(luma, u, v, pairs, frame.matrix, pixels)
                                : convert_planes<2>(luma, u, v, pairs, frame.matrix, pixels);
  }
  for (int x = 2 * pairs; x < frame.width; ++x) pixels[x] = samples(frame, x, y);
  if (frame.is_yuv) convert(pixels + 2 * pairs, frame.width - 2 * pairs, frame.matrix);
}

// The pixels of source row y at `columns`, as RGB.
void fetch(const Frame frame, int y, const int* __restrict columns, int count, uint32_t* __restrict pixels) {
  for (int i = 0; i < count; ++i) pixels[i] = samples(frame, columns[i], y);
  if (frame.is_yuv) convert(pixels, count, frame.matrix);
}

// Each pair of `columns` from a packed row, as it lies there: the second pixel starts one pixel stride after the first.
// `offsets` are those of the first pairs, which are far enough from the row's end for one 8-byte load. It is memory
// that sets the pace, so the same bytes of the row `ahead` are asked for now.
void fetch_pairs(const uint8_t* row, const uint8_t* ahead, int stride, const std::vector<int>& columns,
                 const std::vector<uint32_t>& offsets, uint32_t* __restrict pairs) {
  const uint32_t* __restrict offset = offsets.data();
  const size_t inner = offsets.size() / 4 * 4;
  for (size_t i = 0; i < inner; i += 4) {
    __builtin_prefetch(ahead + offset[i]);
    for (size_t j = i; j < i + 4; ++j) memcpy(&pairs[2 * j], row + offset[j], 8);
  }
  for (size_t i = inner; 2 * i < columns.size(); ++i) {
    uint8_t bytes[8] = {};
    memcpy(bytes, row + columns[2 * i] * stride, 3);
    memcpy(bytes + stride, row + columns[2 * i + 1] * stride, 3);
    memcpy(&pairs[2 * i], bytes, 8);
  }
}

// Where one of a fetched pixel's three bytes goes.
struct Channel {
  float* plane;
  float gain, bias;
};

// `top` and `bottom` hold each output pixel's two taps in 8 bytes. The right one starts at byte 3 if `tight`, or
// else 4.
template <bool kEightBit>
YOLORT_INLINE void blend_pixels(const uint32_t* __restrict top, const uint32_t* __restrict bottom, bool tight,
                                const float* __restrict across, float down, int count, const Channel* channels,
                                float* __restrict first, float* __restrict second, float* __restrict third) {
  const uint32_t shift = tight ? 8 : 0, mask = tight ? 255 : 0;
  const Channel one = channels[0], two = channels[1], three = channels[2];
  for (int i = 0; i < count; ++i) {
    const uint32_t a = top[2 * i], b = top[2 * i + 1] << shift | (a >> 24 & mask);
    const uint32_t c = bottom[2 * i], d = bottom[2 * i + 1] << shift | (c >> 24 & mask);
    first[i] = blend<kEightBit>(a, b, c, d, 0, across[i], down) * one.gain + one.bias;
    second[i] = blend<kEightBit>(a, b, c, d, 8, across[i], down) * two.gain + two.bias;
    third[i] = blend<kEightBit>(a, b, c, d, 16, across[i], down) * three.gain + three.bias;
  }
}

YOLORT_VECTORISED void blend_row(const uint32_t* top, const uint32_t* bottom, bool tight, bool eight_bit,
                                 const float* across, float down, int count, const Channel* channels, int64_t start) {
  float *first = channels[0].plane + start, *second = channels[1].plane + start, *third = channels[2].plane + start;
  if (eight_bit) return blend_pixels<true>(top, bottom, tight, across, down, count, channels, first, second, third);
  blend_pixels<false>(top, bottom, tight, across, down, count, channels, first, second, third);
}

// The same, where each output pixel falls on its left tap, as at 1080p to 640 or in a frame that needs no resizing.
YOLORT_VECTORISED void pick_row(const uint32_t* __restrict pairs, int count, const Channel* channels, int64_t start) {
  for (int byte = 0; byte < 3; ++byte) {
    const Channel channel = channels[byte];
    float* __restrict line = channel.plane + start;
    for (int i = 0; i < count; ++i) {
      const int level = pairs[2 * i] >> 8 * byte & 255;
      line[i] = level * (1.f / 255) * channel.gain + channel.bias;
    }
  }
}

// Everything around the frame, in the rows from `first` up to `end`.
void fill_margins(const Frame& frame, float value, float* plane, int width, int first, int end) {
  for (int y = first; y < end; ++y) {
    float* line = plane + static_cast<int64_t>(y) * width;
    const bool has_frame = y >= frame.top && y < frame.top + frame.fitted_height;
    std::fill(line, line + frame.left, value);
    std::fill(line + frame.left + (has_frame ? frame.fitted_width : 0), line + width, value);
  }
}

// The input's rows from `first` up to `end`.
void preprocess_rows(const Frame& frame, float* output, int width, int height, int first, int end) {
  const int64_t plane = static_cast<int64_t>(width) * height;
  const int count = frame.fitted_width;
  const PixelFormat& format = frame.format;

  // Converting a whole row costs less than picking from three planes, unless most of it is passed over.
  const bool by_rows = has_dense_planes(frame) && frame.width <= 8 * count;
  std::vector<uint32_t> converted(by_rows ? frame.width : 0);

  std::vector<int> columns(2 * count);
  std::vector<float> across(count);
  std::vector<uint32_t> offsets;
  for (int x = 0; x < count; ++x) {
    const Taps tap = taps(x, frame.width, count, format.eight_bit);
    columns[2 * x] = tap.first;
    columns[2 * x + 1] = tap.second;
    across[x] = tap.weight;
    if (tap.first + 2 < frame.width) offsets.push_back(tap.first * (by_rows ? 4 : frame.planes[0].pixel_stride));
  }
  const bool on_columns = std::count(across.begin(), across.end(), 0.f) == count;
  const Packing packing = packing_of(frame);
  const Plane packed = frame.planes[packing == Packing::kBgr ? 2 : 0];
  const bool tight = packing != Packing::kNone && packed.pixel_stride == 3;
  Channel channels[3];
  for (int byte = 0; byte < 3; ++byte) {
    const int c = (packing == Packing::kBgr) == static_cast<bool>(format.bgr) ? byte : 2 - byte;
    channels[byte] = {output + c * plane, format.gain[c], format.bias[c]};
    fill_margins(frame, format.fill * format.gain[c] + format.bias[c], output + c * plane, width, first, end);
  }

  std::vector<uint32_t> rows[2] = {std::vector<uint32_t>(2 * count), std::vector<uint32_t>(2 * count)};
  int held[2] = {-1, -1};  // neighbouring rows differ in parity, so each has its own buffer
  const auto row = [&](int y, int ahead) {
    uint32_t* pixels = rows[y & 1].data();
    if (std::exchange(held[y & 1], y) == y) return pixels;
    if (by_rows) {
      fetch_row(frame, y, converted.data());
      const auto* bytes = reinterpret_cast<const uint8_t*>(converted.data());
      fetch_pairs(bytes, bytes, 4, columns, offsets, pixels);
    } else if (packing == Packing::kNone) {
      fetch(frame, y, columns.data(), 2 * count, pixels);
    } else {
      fetch_pairs(packed.data + y * packed.row_stride, packed.data + ahead * packed.row_stride, packed.pixel_stride,
                  columns, offsets, pixels);
    }
    return pixels;
  };
  for (int y = std::max(first - frame.top, 0); y < std::min(end - frame.top, frame.fitted_height); ++y) {
    const Taps tap = taps(y, frame.height, frame.fitted_height, format.eight_bit);
    const Taps next = taps(y + 1, frame.height, frame.fitted_height, format.eight_bit);
    const uint32_t* upper = row(tap.first, next.first);
    const int64_t start = static_cast<int64_t>(frame.top + y) * width + frame.left;
    if (on_columns && tap.weight == 0) {
      pick_row(upper, count, channels, start);
      continue;
    }
    const uint32_t* lower = tap.weight == 0 ? upper : row(tap.second, next.second);
    blend_row(upper, lower, tight, format.eight_bit, across.data(), tap.weight, count, channels, start);
  }
}

YOLORT_VECTORISED void unpack_bgr(const uint32_t* __restrict pixels, int count, uint8_t* __restrict bgr) {
  for (int i = 0; i < count; ++i) {
    bgr[3 * i] = pixels[i] >> 16;
    bgr[3 * i + 1] = pixels[i] >> 8;
    bgr[3 * i + 2] = pixels[i];
  }
}

}  // namespace

void preprocess(const Frame* frames, const NetworkInput& input, int part, int parts) {
  for (int64_t b = 0; b < input.batch; ++b) {
    float* output = static_cast<float*>(input.data) + b * 3 * input.width * input.height;
    preprocess_rows(frames[b], output, input.width, input.height, input.height * part / parts,
                    input.height * (part + 1) / parts);
  }
}

void to_bgr(const Frame& frame, uint8_t* pixels) {
  std::vector<uint32_t> row(frame.width);
  for (int y = 0; y < frame.height; ++y) {
    fetch_row(frame, y, row.data());
    unpack_bgr(row.data(), frame.width, pixels + int64_t{3} * y * frame.width);
  }
}

}  // namespace yolort::cpu
