// The dot product of each node's head with each of COUNT vectors, and its gradients, in one pass
// over the features each.

struct Args {
  i64 num_rows, blocks_per_tile;
  const void* features;
  const void* vectors[COUNT];
  Real* products[COUNT];  // or their gradients
  const void* earlier;  // a gradient of the features, to be added; optional
  void* feature_gradient;
  Real* vector_gradients;  // a row for each warp, with the vectors side by side
};

struct Row {
  Held<Feature, Spread::full> features, earlier;
  Real grads[COUNT];
};

struct Projector {
  const Args& args;
  const Spot spot;
  const i64 block_in_tile;
  Held<Weight, Spread::full> vectors[COUNT];

  DEVICE explicit Projector(const Args& args)
      : args(args),
        spot(blockIdx.x / unsigned(args.blocks_per_tile)),
        block_in_tile(blockIdx.x % unsigned(args.blocks_per_tile)) {
#pragma unroll
    for (int n = 0; n < COUNT; ++n) vectors[n].load(args.vectors[n], 0, spot);
  }

  // Rows past the end are visited as the last one, and as not real.
  template <class Visit> DEVICE void each_row(Visit visit) {
    const i64 stride = args.blocks_per_tile * (TEAMS * UNROLL);
#pragma unroll 1
    for (i64 first = block_in_tile * (TEAMS * UNROLL); first < args.num_rows; first += stride) {
      const auto row = [&](int u) { return first + u * TEAMS + threadIdx.x / TEAM; };
      Row rows[UNROLL] = {};
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        const i64 read = smaller(row(u), args.num_rows - 1);
        rows[u].features.load(args.features, read, spot);
        if (BACKWARD && args.earlier) rows[u].earlier.load(args.earlier, read, spot);
#pragma unroll
        for (int n = 0; BACKWARD && n < COUNT; ++n) {
          rows[u].grads[n] = *spot.address<Spread::head>(args.products[n], read);
        }
      }
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) visit(rows[u], row(u), row(u) < args.num_rows);
    }
  }

  DEVICE void forward() {
    each_row([&](const Row& own, i64 row, bool real) {
#pragma unroll
      for (int n = 0; n < COUNT; ++n) {
        const Real product = sum_over_depth(spot, [&](int k, int i, Real total) {
          return total + own.features(k, i) * vectors[n](k, i);
        });
        if (real) spot.write<Real, Spread::head>(args.products[n], row, &product);
      }
    });
  }

  DEVICE void backward() {
    Real sums[COUNT][PACKS * VEC] = {};
    each_row([&](const Row& own, i64 row, bool real) {
      Real pulled[PACKS * VEC];
      each_feature([&](int k, int i) {
        pulled[k * VEC + i] = own.earlier(k, i);
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
          pulled[k * VEC + i] += own.grads[n] * vectors[n](k, i);
          sums[n][k * VEC + i] += real ? own.grads[n] * own.features(k, i) : Real(0);
        }
      });
      if (real) spot.write<Feature, Spread::full>(args.feature_gradient, row, pulled);
    });
#pragma unroll
    for (int n = 0; n < COUNT; ++n) {
      Real* columns = args.vector_gradients + n * WIDTH;
      write_warp_sum<Spread::full>(columns, block_in_tile, spot, sums[n], COUNT * WIDTH);
    }
  }
};

KERNEL project_heads(const Args args) {
  Projector projector(args);
  if (BACKWARD) {
    projector.backward();
  } else {
    projector.forward();
  }
}
