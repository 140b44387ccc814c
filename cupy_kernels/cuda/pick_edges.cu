// A team picks the positions of one frontier entry's edges. What it picks, and in which order,
// does not depend on its size. The twin is adaptive_gnn/sampling/host/picks.py.

constexpr double NEVER = 1e300;

DEVICE bool holds(const i64* values, i64 count, i64 value, int first = 0, int step = 1) {
  bool found = false;
#pragma unroll 4
  for (i64 i = first; i < count; i += step) found |= values[i] == value;
  return found;
}

DEVICE void take_all(const Lists& lists, const Row& row, i64* out) {
  i64 taken = 0;
  for (i64 base = 0; base < row.degree; base += LANES) {
    const i64 i = base + team_lane();
    if constexpr (WEIGHTED) {
      const bool wanted = i < row.degree && lists.weights[row.begin + i] > 0;
      const Tally tally = team_tally(wanted);
      if (wanted) out[taken + tally.before] = row.begin + i;
      taken += tally.total;
    } else if (i < row.degree) {
      out[i] = row.begin + i;
    }
  }
}

// Draw j is among the first `spare + j + 1` edges. If it repeats another, it is the last of them.
DEVICE void floyd(const Row& row, const Random& random, i64 count, i64* out) {
  const i64 spare = row.degree - count;
#pragma unroll 1
  for (i64 j = team_lane(); j < count; j += LANES) {
    out[j] = row.begin + i64(random(j, 0).below(spare + j + 1));
  }
  team_sync();
#pragma unroll 1
  for (i64 j = 1; j < count; ++j) {
    if (!team_any(holds(out, j, out[j], team_lane(), LANES))) continue;
    team_sync();
    if (team_lane() == 0) out[j] = row.begin + spare + j;
    team_sync();
  }
}

// Draws with replacement and drops repeats, for a limited time. Returns how many edges it has.
DEVICE i64 draw_distinct(const Lists& lists, const Row& row, const Random& random, i64 count,
                         i64* out) {
  const i64 draws = count + row.degree / 2;
  i64 taken = 0;
  for (i64 base = 0; base < draws && taken < count; base += LANES) {
    const i64 draw = base + team_lane();
    const i64 position = draw < draws ? propose(lists, row, random(draw, 0)).position : REJECTED;
    bool fresh = position >= 0 && !holds(out, taken, position);
    if constexpr (LANES > 1) fresh &= !holds(team_share(position), team_lane(), position);
    const Tally tally = team_tally(fresh);
    if (fresh && taken + tally.before < count) out[taken + tally.before] = position;
    taken = smaller(taken + tally.total, count);
    team_sync();
  }
  return taken;
}

// An exponential variate over the weight, or NEVER if that plainly reaches `limit`. The quotient
// could overflow for 64-bit weights, which therefore compare logarithms.
DEVICE double race_key(double unit, double weight, double limit) {
  if constexpr (sizeof(Weight) == 8) return logarithm(-logarithm_1p(-unit)) - logarithm(weight);
  return unit >= limit * weight ? NEVER : -logarithm_1p(-unit) / weight;
}

// The first of the largest keys.
DEVICE i64 find_worst(const double* keys, i64 count) {
  const bool divided = count > 2 * LANES && LANES > 1;
  i64 worst = 0;
#pragma unroll 1
  for (i64 i = divided ? team_lane() : 0; i < count; i += divided ? LANES : 1) {
    if (keys[i] > keys[worst]) worst = i;
  }
  if (!divided) return worst;
  const i64* found = team_share(worst);
#pragma unroll 1
  for (int lane = 0; lane < LANES; ++lane) {
    const i64 i = found[lane];
    if (keys[i] > keys[worst] || (keys[i] == keys[worst] && i < worst)) worst = i;
  }
  return worst;
}

// Fills `out[taken:count]` with the edges of smallest key among those not yet taken.
DEVICE void race(const Lists& lists, const Row& row, const Random& random, i64 taken, i64 count,
                 i64* out, double* keys) {
  const i64 slots = count - taken;
  i64 filled = 0, worst = 0;
  double limit = NEVER;
  for (i64 base = 0; base < row.degree; base += LANES) {
    const i64 i = base + team_lane();
    const double weight = i < row.degree ? lists.weights[row.begin + i] : 0;
    double key = weight > 0 ? race_key(random(i, 1).unit(), weight, limit) : NEVER;
    if (key < limit && holds(out, taken, row.begin + i)) key = NEVER;
    if (!team_any(key < limit)) continue;
    const double* offers = team_share(key);
#pragma unroll 1
    for (int lane = 0; lane < LANES; ++lane) {
      if (offers[lane] >= limit) continue;
      const i64 slot = filled < slots ? filled++ : worst;
      if (team_lane() == 0) {
        keys[slot] = offers[lane];
        out[taken + slot] = row.begin + base + lane;
      }
      if (filled < slots) continue;
      team_sync();
      worst = find_worst(keys, slots);
      limit = keys[worst];
      team_sync();
    }
  }
}

KERNEL pick_edges(const Args args) {
  const i64 bound = args.frontier.bound;
  const Item item = my_item<LANES>(bound);
  const i64* starts = args.starts + item.batch * bound;
  if (item.index == 0 && team_lane() == 0) {
    args.edges.end[item.batch] = args.edges.begin[item.batch] + starts[bound] - starts[0];
  }
  const auto [row, count, takes_all] = find_entry(args, item);
  if (count == 0) return;

  const i64 at = args.edges.start(item.batch) + starts[item.index] - starts[0];
  const i64 owner = args.frontier.begin[item.batch] + item.index;
  for (i64 j = team_lane(); j < count; j += LANES) args.owners[at + j] = owner;

  const Lists& lists = args.lists;
  Random random(args.key, item.batch, item.index);
  if (args.seeds) {
    random.seed = args.seeds[item.batch * bound + item.index];
    random.position = unsigned(args.places[item.batch * bound + item.index]);
  }
  i64* out = args.edge_ids + at;
  if (takes_all) {
    take_all(lists, row, out);
  } else if (args.replace) {
#pragma unroll 1
    for (i64 j = team_lane(); j < count; j += LANES) {
      out[j] = draw_one(lists, row, random, j, Unbiased()).position;
    }
  } else if constexpr (!WEIGHTED) {
    floyd(row, random, count, out);
  } else {
    i64 taken = 0;
    if constexpr (ALGORITHM != Algorithm::reservoir) {
      taken = draw_distinct(lists, row, random, count, out);
    }
    double* keys = args.scratch + starts[item.index];
    if (taken < count) race(lists, row, random, taken, count, out, keys);
  }
}
