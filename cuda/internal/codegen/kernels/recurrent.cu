// A persistent RNN: a block takes ROWS rows in one direction through all steps.
// Each thread has one column of the recurrent weights. It keeps the first KEPT
// of them in registers, and finds the rest in the L1 cache.
constexpr int WIDTH = GATES * UNITS, PADDED = (UNITS + 3) / 4 * 4;
constexpr bool IS_GRU = GATES == 3, IS_LSTM = GATES == 4;
struct alignas(16) State { f32 of[ROWS][PADDED]; };

// recall adds the product of each row of a state with the thread's column.
DEVICE void recall(f32 (&sums)[ROWS], const State &state, const f32 (&kept)[KEPT], const f32 *column) {
  f32 odd[ROWS] = {};
  UNROLL for (int k = 0; k < UNITS; k += 4) {
    f32 w[4], h[4];
    EACH(4) w[j] = k + j < KEPT ? kept[k + j < KEPT ? k + j : 0] : k + j < UNITS ? column[(k + j) * WIDTH] : 0;
    UNROLL for (int row = 0; row < ROWS; row++) {
      load(h, &state.of[row][k]);
      EACH(4) if (k + j < UNITS) {
        f32 &sum = j % 2 ? odd[row] : sums[row];
        sum = fmaf(w[j], h[j], sum);
      }
    }
  }
  EACH(ROWS) sums[j] += odd[j];
}

#define EACH_UNIT for (int at = threadIdx.x, row, unit; row = at / UNITS, unit = at % UNITS, row < ROWS; at += THREADS)

KERNEL(THREADS, 1) {
  __shared__ State hidden, other; // other is an LSTM's memory, or what a GRU resets
  __shared__ f32 gates[ROWS][WIDTH];
  __shared__ i64 lengths[ROWS];
  const idx direction = blockIdx.y, directions = gridDim.y, first = (idx)blockIdx.x * ROWS;
  const bool has_column = threadIdx.x < WIDTH, backward = p.reverse && direction == directions - 1;
  const int column = has_column ? threadIdx.x : 0;
  const bool is_candidate = column >= WIDTH - UNITS;
  // Rows beyond the last one repeat it, and write nothing.
  auto row_of = [&](int row) { return first + row < p.rows ? first + row : p.rows - 1; };
  auto time_of = [&](idx step) { return backward ? p.steps - 1 - step : step; };
  auto input = [&](idx step, int row) { return p.x + time_of(step) * p.x0 + row_of(row) * p.x1 + (direction * WIDTH + column) * p.x2; };
  auto show = [&](idx slot, int row, int unit, f32 value) {
    if (first + row < p.rows) p.out[((slot * p.rows + first + row) * directions + direction) * UNITS + unit] = value;
  };

  pdl_wait();
  const f32 *weights = p.r + direction * UNITS * WIDTH + column, *bias = p.bias + direction * p.bias0 + column * p.bias2;
  const f32 input_bias = bias[0], hidden_bias = bias[p.bias1];
  f32 kept[KEPT], coming[ROWS];
  EACH(KEPT) kept[j] = weights[j * WIDTH];
  EACH(ROWS) coming[j] = *input(0, j);
  EACH_UNIT {
    hidden.of[row][unit] = p.hidden[row_of(row) * p.hidden0 + direction * p.hidden1 + unit * p.hidden2];
    if (IS_LSTM) other.of[row][unit] = p.memory[row_of(row) * p.memory0 + direction * p.memory1 + unit * p.memory2];
    if (unit == 0) lengths[row] = p.lengths[row_of(row) * p.lengths0];
  }
  __syncthreads();

  for (idx step = 0; step < p.steps; step++) {
    constexpr int AHEAD = 8; // steps that hide the latency of memory
    f32 x[ROWS], sums[ROWS];
    EACH(ROWS) {
      x[j] = coming[j] + input_bias, sums[j] = hidden_bias;
      if (step + 1 < p.steps) coming[j] = *input(step + 1, j);
      if (step + AHEAD < p.steps && column % 8 == 0) prefetch_line(input(step + AHEAD, j));
    }
    if (has_column && !(RESET_FIRST && is_candidate)) {
      recall(sums, hidden, kept, weights);
      EACH(ROWS) {
        f32 &gate = gates[j][column];
        if (!is_candidate) gate = op_sigmoid(x[j] + sums[j]);
        else if (IS_GRU) gate = x[j], other.of[j][column % UNITS] = sums[j];
        else gate = RELU ? op_max(x[j] + sums[j], 0.f) : op_tanh(x[j] + sums[j]);
        if (RESET_FIRST && column >= UNITS) other.of[j][column % UNITS] = gate * hidden.of[j][column % UNITS];
      }
    }
    __syncthreads();
    if constexpr (RESET_FIRST) {
      if (has_column && is_candidate) {
        recall(sums, other, kept, weights);
        EACH(ROWS) gates[j][column] = x[j] + sums[j];
      }
      __syncthreads();
    }
    EACH_UNIT {
      auto gate = [&](int i) { return gates[row][i % GATES * UNITS + unit]; };
      const bool active = time_of(step) < lengths[row];
      f32 next = gate(0);
      if constexpr (IS_GRU) {
        f32 candidate = op_tanh(RESET_FIRST ? gate(2) : fmaf(gate(1), other.of[row][unit], gate(2)));
        next = fmaf(gate(0), hidden.of[row][unit] - candidate, candidate);
      } else if constexpr (IS_LSTM) {
        f32 memory = fmaf(gate(2), other.of[row][unit], gate(0) * gate(3));
        if (active) other.of[row][unit] = memory;
        next = gate(1) * op_tanh(memory);
      }
      if (active) hidden.of[row][unit] = next;
      if (p.history) show(time_of(step), row, unit, active ? next : 0);
    }
    __syncthreads();
  }

  if (p.finals) EACH_UNIT {
    const idx slot = p.history ? p.steps : 0;
    show(slot, row, unit, hidden.of[row][unit]);
    if (IS_LSTM) show(slot + 1, row, unit, other.of[row][unit]);
  }
}
