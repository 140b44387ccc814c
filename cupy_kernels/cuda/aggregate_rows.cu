// Vertex-parallel aggregation over sorted edges: registers accumulate, and a row is written once.

constexpr int TEAM = LANES * SPLIT;
// More would take more registers than the edges do.
constexpr int PARTIALS_IN_FLIGHT =
    RESULTS > 1 ? 1 : TIES == Ties::none && VEC <= 4 ? UNROLL : UNROLL > 2 ? 2 : 1;

// Whether adding an edge twice is harmless.
DEVICE bool may_repeat(Reduce kind) { return is_extreme(kind) && TIES != Ties::share; }

template <int R = 0, class Visit> DEVICE void each_result(Visit visit) {
  visit(R);
  if constexpr (R + 1 < RESULTS) each_result<R + 1>(visit);
}

struct Worker {
  const Args& args;
  const unsigned mask = team_mask<TEAM>();
  const int slice = threadIdx.x / LANES % SPLIT;
  Place places[PACKS];
  Reducer totals[RESULTS][PACKS][VEC];

  DEVICE explicit Worker(const Args& args) : args(args) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      places[k] = Place(args, (args.tile() * PACKS + k) * LANES + int(threadIdx.x % LANES));
    }
  }

  template <class Visit> DEVICE void each_feature(Visit visit) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
#pragma unroll
      for (int i = 0; i < VEC; ++i) visit(k, i);
    }
  }

  DEVICE void clear() {
    each_result([&](int r) {
      each_feature([&](int k, int i) { totals[r][k][i] = Reducer::empty(kind_of(r)); });
    });
  }

  // UNROLL edges, with every load issued before the first use. A PARTIAL batch rereads the last
  // edge in place of those past the end, which keeps the loads free of branches.
  template <bool PARTIAL> DEVICE void add_batch(const Message* fixed, Index first, Index end) {
    Index cols[UNROLL], thirds[UNROLL], edges[UNROLL];
    Message messages[UNROLL][PACKS];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const Index position = PARTIAL ? smaller<Index>(first + u * SPLIT, end - 1) : first;
      const int ahead = PARTIAL ? 0 : u * SPLIT;
      cols[u] = READS<At::col> ? load_listed(args.cols + position + ahead) : 0;
      thirds[u] = READS<At::third> ? load_listed(args.thirds + position + ahead) : 0;
      edges[u] = PERMUTED ? (args.edge_ids + position)[ahead] : position + ahead;
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
#pragma unroll
      for (int k = 0; k < PACKS; ++k) {
        messages[u][k] = fixed[k];
        messages[u][k].load<At::col>(args, cols[u], places[k]);
        messages[u][k].load<At::third>(args, thirds[u], places[k]);
        messages[u][k].load<At::edge>(args, edges[u], places[k]);
      }
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const bool is_new = !PARTIAL || first + u * SPLIT < end;
      each_feature([&](int k, int i) {
        const Real message = messages[u][k].value(args, edges[u], i);
        each_result([&](int r) {
          const bool real = may_repeat(kind_of(r)) || is_new;
          Reducer &total = totals[r][k][i], next = total;
          next.add(message, edges[u], kind_of(r));
          total = {real ? next.value : total.value, real ? next.tie : total.tie};
        });
      });
    }
  }

  DEVICE void merge_slices() {
#pragma unroll
    for (int distance = LANES; distance < TEAM; distance *= 2) {
      each_result([&](int r) {
        each_feature([&](int k, int i) { totals[r][k][i].merge_lane(mask, distance, kind_of(r)); });
      });
    }
  }

  DEVICE void reduce_edges(Index row, Index begin, Index end) {
    Message fixed[PACKS] = {};
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      fixed[k].load<At::all>(args, 0, places[k]);
      fixed[k].load<At::row>(args, row, places[k]);
    }
    clear();
    Index position = begin + slice;
#pragma unroll 1
    for (; position + (UNROLL - 1) * SPLIT < end; position += UNROLL * SPLIT) {
      add_batch<false>(fixed, position, end);
    }
    if (position < end) add_batch<true>(fixed, position, end);
    merge_slices();
  }

  // Scratch holds all ties, then all values, if ties are the wider type; otherwise the reverse.
  static constexpr bool TIES_LEAD = TIES != Ties::none && sizeof(Index) > sizeof(Real);
  DEVICE i64 scratch_size() const { return 2 * RESULTS * args.pieces * args.width(); }
  DEVICE Real* partial_values() const {
    return (Real*)((Index*)args.scratch + (TIES_LEAD ? scratch_size() : 0));
  }
  DEVICE Index* partial_ties() const {
    return (Index*)((Real*)args.scratch + (TIES_LEAD ? 0 : scratch_size()));
  }

  DEVICE void save_partial(i64 slot, int r) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      if (slice != 0 || !places[k].live) continue;
      Pack<Real, VEC> values;
      Pack<Index, VEC> ties;
#pragma unroll
      for (int i = 0; i < VEC; ++i) {
        values.values[i] = totals[r][k][i].value;
        ties.values[i] = totals[r][k][i].tie;
      }
      const i64 at = (slot * RESULTS + r) * args.width() + places[k].feature;
      store(partial_values(), at, values);
      if (has_ties(kind_of(r))) store(partial_ties(), at, ties);
    }
  }

  DEVICE void merge_partial(i64 slot, int r) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const i64 at = (slot * RESULTS + r) * args.width() + places[k].feature;
      const auto values = load_published<VEC>(partial_values() + at);
      Pack<Index, VEC> ties = {};
      if (has_ties(kind_of(r))) ties = load_published<VEC>(partial_ties() + at);
#pragma unroll
      for (int i = 0; i < VEC; ++i) totals[r][k][i].merge({values[i], ties[i]}, kind_of(r));
    }
  }

  DEVICE void reduce_partials(Index first_piece, Index parts) {
    clear();
#pragma unroll PARTIALS_IN_FLIGHT
    for (Index part = slice; part < parts; part += SPLIT) {
      each_result([&](int r) { merge_partial(slot(first_piece, part), r); });
    }
    merge_slices();
  }

  DEVICE void write(Index row, Index begin, Index degree, int r) {
    const bool listed = TIES == Ties::first && degree > 0;
    const Index first_edge = !listed ? NO_EDGE : PERMUTED ? args.edge_ids[begin] : begin;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      if (slice != 0 || !places[k].live) continue;
      Pack<Out, VEC> values;
      Pack<Index, VEC> ties;
      Message own;
      own.load<At::all>(args, 0, places[k]);
      own.load<At::row>(args, row, places[k]);
#pragma unroll
      for (int i = 0; i < VEC; ++i) {
        values.values[i] = Out(own.finish(args, totals[r][k][i].result(degree, kind_of(r)), i));
        ties.values[i] = totals[r][k][i].recorded_tie(degree, first_edge);
      }
      const i64 at = r * args.plane + i64(row) * args.width() + places[k].feature;
      if constexpr (sizeof(values) == 16) {
        store16_streaming(static_cast<Out*>(args.out) + at, &values);
      } else {
        store(args.out, at, values);
      }
      if (has_ties(kind_of(r))) store(args.ties, at, ties);
    }
  }

  DEVICE void run(Task task) {
    reduce_edges(task.row, task.begin, task.end);
    if (task.part != WHOLE) {
      task.begin = args.offsets[task.row];
      task.end = args.offsets[task.row + 1];
      const Index first_piece = first_piece_of(args, task.begin);
      const Index parts = parts_of(args, first_piece, task.end);
      each_result([&](int r) { save_partial(slot(first_piece, task.part), r); });
      if (!is_last_to_arrive<TEAM>(args, mask, first_piece, parts)) return;
      reduce_partials(first_piece, parts);
    }
    each_result([&](int r) { write(task.row, task.begin, task.end - task.begin, r); });
  }
};

KERNEL aggregate_rows(const Args args) {
  constexpr int TEAMS = BLOCK / TEAM;
  Worker worker(args);
  // A team's tasks lie a whole grid apart, so that it does not get several long ones.
  const i64 stride = args.blocks_per_tile * TEAMS;
  i64 number = args.block_in_tile() * TEAMS + threadIdx.x / TEAM;
#pragma unroll 1
  for (; number < args.num_tasks; number += stride) {
    Task task;
    if (locate(args, number, task)) worker.run(task);
  }
}
