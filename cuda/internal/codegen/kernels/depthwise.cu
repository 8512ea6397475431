// A depthwise convolution of a channels-last image, in one to three dimensions. A thread computes
// ROWS x COLUMNS pixels of CHANNELS channels, and loads and widens each pixel under them once.
// It stores a row once its last line is in, so a tall patch holds no more rows than a window has.
constexpr int SPAN_X = (COLUMNS - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int SPAN_Y = (ROWS - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;

// tap_of returns the tap that lies so far from a window's first one, or -1.
DEVICE constexpr int tap_of(int distance, int taps, int dilation) {
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps ? distance / dilation : -1;
}

// Line is the part of one line of the image that a thread's windows cover, from x on.
struct Line {
  typedef AccessFor<sizeof(T) * CHANNELS> Pixel;
  Pixel pixels[SPAN_X] = {};

  METHOD Line(const Params &p, const T *from, bool exists, idx x) {
    EACH(SPAN_X) if (exists && within(x + j, p.in_width)) pixels[j] = *(const Pixel *)(from + j * X_STRIDE);
  }

  METHOD f32 at(int x, int channel) const {
    u32 words[(sizeof(Pixel) + 3) / 4] = {};
    T channels[CHANNELS];
    memcpy(words, &pixels[x], sizeof(Pixel));
    // Without this the compiler sorts the halves as each load returns, and so waits for it at once.
    EACH((int)sizeof(words) / 4) asm("" : "+r"(words[j]));
    memcpy(channels, words, sizeof(Pixel));
    return op_cast<f32>(channels[channel]);
  }
};

struct Patch {
  f32 acc[ROWS][COLUMNS][CHANNELS] = {};
  // The first row loads the weights, and those below it find them here.
  f32 taps[ROWS > 1 ? TAPS_Y : 1][TAPS_X][CHANNELS];

  // add_line adds a line to the rows whose windows have it. Lines count from the first row's.
  METHOD void add_line(const Line &held, const f32 *weights, int line) {
    UNROLL for (int row = 0; row < ROWS; row++) {
      int tap_y = tap_of(line - row * STRIDE_Y, TAPS_Y, DILATION_Y);
      if (tap_y < 0) continue;
      UNROLL for (int tap_x = 0; tap_x < TAPS_X; tap_x++) {
        f32 (&weight)[CHANNELS] = taps[ROWS > 1 ? tap_y : 0][tap_x];
        if (row == 0) load(weight, weights + (tap_y * TAPS_X + tap_x) * ALL_CHANNELS);
        UNROLL for (int column = 0; column < COLUMNS; column++)
          EACH(CHANNELS) acc[row][column][j] = fmaf(held.at(column * STRIDE_X + tap_x * DILATION_X, j), weight[j], acc[row][column][j]);
      }
    }
  }
};

KERNEL(THREADS, 4) {
  idx image = (idx)blockIdx.x * THREADS + threadIdx.x;
  bool has_work = image < p.threads;
  idx channel = peel(image, p.vectors) * CHANNELS, x = peel(image, p.tiles_x) * COLUMNS, y = peel(image, p.tiles_y) * ROWS, z = peel(image, p.depth);
  idx in_x = x * STRIDE_X - p.before_x, in_y = y * STRIDE_Y - p.before_y, first = ((image * p.depth.size + z) * p.height + y) * p.width + x;
  if (has_work && x == 0 && y == 0) EACH(TAPS_Y * TAPS_X) prefetch_line(p.weights + j * ALL_CHANNELS + channel);
  pdl_wait();
  if (!has_work) return;

  Patch patch;
  ByColumn by_column;
  fetch(p, 0, channel, by_column);
  auto store_row = [&](int row) {
    ByPoint by_point[COLUMNS];
    EACH(COLUMNS) fetch(p, first + row * p.width + (x + j < p.width ? j : 0), channel, by_point[j]);
    UNROLL for (int column = 0; column < COLUMNS; column++)
      EACH(CHANNELS / V) if (x + column < p.width) epilogue(p, first + row * p.width + column, channel + j * V, patch.acc[row][column] + j * V, by_column, by_point[column]);
  };
  constexpr bool STORES_EARLY = ROWS > 1 && !HAS_DEPTH;
  _Pragma("unroll 1") for (idx tap_z = 0; tap_z < (HAS_DEPTH ? p.taps_z : 1); tap_z++) {
    idx in_z = z * p.stride_z - p.before_z + tap_z * p.dilation_z;
    bool has_plane = !HAS_DEPTH || within(in_z, p.in_depth);
    const T *corner = p.in + ((i64)image * p.image_stride + (i64)in_z * p.z_stride + (i64)in_y * p.y_stride + (i64)in_x * X_STRIDE + channel);
    const f32 *weights = p.weights + tap_z * (TAPS_Y * TAPS_X) * ALL_CHANNELS + channel;
    auto fetch_line = [&](int line) { return Line(p, corner + line * p.y_stride, line < SPAN_Y && has_plane && within(in_y + line, p.in_height), in_x); };
    constexpr int STEP = ROWS == 1 ? DILATION_Y : 1;
    Line held = fetch_line(0);
    _Pragma("unroll (UNROLLS_LINES ? SPAN_Y : 1)") for (int line = 0; line < SPAN_Y; line += STEP) {
      Line next = fetch_line(line + STEP); // in flight while this one is multiplied
      patch.add_line(held, weights, line);
      held = next;
      int ended = tap_of(line - (TAPS_Y - 1) * DILATION_Y, ROWS, STRIDE_Y);
      if (STORES_EARLY && ended >= 0) {
        store_row(ended);
        if (y + ended + 1 >= p.height) return;
      }
    }
  }
  if (!STORES_EARLY) EACH(ROWS) if (y + j < p.height) store_row(j);
}
