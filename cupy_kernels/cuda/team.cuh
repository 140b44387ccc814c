// Steps that the LANES threads of a team take together. A team is a thread, a warp or a block.

DEVICE int team_lane() { return threadIdx.x % LANES; }

// Afterwards each thread sees what the others have written.
DEVICE void team_sync() {
  if constexpr (LANES == 32) sync_lanes(WHOLE_WARP);
  if constexpr (LANES > 32) sync_block();
}

// Every thread's value, to be read until the next call for this type.
template <class T> DEVICE const T* team_share(T value) {
  SHARED T values[BLOCK];
  team_sync();
  values[threadIdx.x] = value;
  team_sync();
  return values + (threadIdx.x - team_lane());
}

struct Tally {
  int before, total;
};

// Counts the votes of the earlier threads, and of all.
DEVICE Tally team_tally(bool vote) {
  if constexpr (LANES == 1) return {0, vote};
  const unsigned votes = ballot(vote);
  Tally tally = {count_bits(votes & ((1u << threadIdx.x % 32) - 1)), count_bits(votes)};
  if constexpr (LANES > 32) {
    const int* totals = team_share(tally.total);
    tally.total = 0;
    for (int first = 0; first < LANES; first += 32) {
      if (first + 32 <= team_lane()) tally.before += totals[first];
      tally.total += totals[first];
    }
  }
  return tally;
}

DEVICE bool team_any(bool vote) { return team_tally(vote).total > 0; }
