// arrives_last tells the last of so many blocks to call it that it is, and may read what the others
// have stored. Nothing waits, so the blocks need not run together. The counter ends at zero again.
// All threads of a block call it.
DEVICE bool arrives_last(u32 *counter, u32 blocks) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) is_last = count_round(counter, blocks - 1) == blocks - 1;
  __syncthreads();
  return is_last;
}
