// Farthest-point sampling, with a block for each cloud and one barrier for each pick. Each thread
// keeps HELD points and their distances in registers; those of a larger cloud stay in memory.

struct Task {
  i64 begin, size, first_pick, picks, start;
};

struct Args {
  const Real* points;
  const Task* tasks;
  Real* gaps;  // for each point, the squared distance to the nearest pick
  i64* picks;
};

constexpr int UNROLL = 8;

struct Farthest {
  Real gap;
  int place;

  DEVICE void consider(Real other, int at) {
    if (other > gap) gap = other, place = at;
  }
};

// Of equals, the first. Floats that are not negative are ordered as their bits are.
DEVICE Farthest farthest_in_warp(Farthest own) {
  const u64 bits = to_bits(own.gap);
  bool leads = true;
#pragma unroll
  for (int shift = 8 * sizeof(Real) - 32; shift >= 0; shift -= 32) {
    const unsigned word = ~unsigned(bits >> shift);
    leads &= word == lowest_in_warp(leads ? word : ~0u);
  }
  const int place = lowest_in_warp(leads ? own.place : NO_ID);
  return {leads && own.place == place ? own.gap : Real(-1), place};
}

KERNEL pick_farthest(const Args args) {
  SHARED Farthest of_warps[2][WARPS];
  const Task task = args.tasks[blockIdx.x];
  const Real* points = args.points + task.begin * DIMS;
  Real* gaps = args.gaps + task.begin;
  const int size = task.size, thread = threadIdx.x;

  Real held[HELD ? HELD : 1][HELD ? DIMS : 1], held_gaps[HELD ? HELD : 1];
#pragma unroll
  for (int h = 0; h < HELD; ++h) {
    const int place = h * BLOCK + thread;
    held_gaps[h] = place < size ? infinity() : 0;
#pragma unroll
    for (int d = 0; d < DIMS; ++d) held[h][d] = points[smaller(place, size - 1) * DIMS + d];
  }

  int picked = task.start;
  for (int pick = 0; pick < task.picks; ++pick) {
    if (thread == 0) args.picks[task.first_pick + pick] = task.begin + picked;
    if (pick + 1 == task.picks) break;
    const Real* centre = points + i64(picked) * DIMS;
    Farthest own = {0, 0};
#pragma unroll
    for (int h = 0; h < HELD; ++h) {
      Real sum = 0;
#pragma unroll
      for (int d = 0; d < DIMS; ++d) sum = add_square(sum, held[h][d] - centre[d]);
      held_gaps[h] = smaller(sum, held_gaps[h]);
      own.consider(held_gaps[h], h * BLOCK + thread);
    }
    for (int first = HELD * BLOCK + thread; first < size; first += UNROLL * BLOCK) {
      Real sums[UNROLL] = {}, earlier[UNROLL];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        earlier[u] = first + u * BLOCK >= size ? 0 : pick ? gaps[first + u * BLOCK] : infinity();
      }
#pragma unroll 4
      for (int d = 0; d < DIMS; ++d) {
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
          const i64 place = smaller(first + u * BLOCK, size - 1);
          sums[u] = add_square(sums[u], points[place * DIMS + d] - centre[d]);
        }
      }
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        const int place = first + u * BLOCK;
        if (place < size && (sums[u] < earlier[u] || !pick)) gaps[place] = sums[u];
        own.consider(smaller(sums[u], earlier[u]), place);
      }
    }

    own = farthest_in_warp(own);
    Farthest* shared = of_warps[pick % 2];
    if (own.gap >= 0) shared[thread / 32] = own;
    sync_block();
    own = shared[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) {
      const Farthest other = shared[warp];
      if (other.gap > own.gap || (other.gap == own.gap && other.place < own.place)) own = other;
    }
    picked = own.place;
  }
}
