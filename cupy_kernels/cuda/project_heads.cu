// The dot product of each node's head with each of COUNT vectors, and its gradients, in one pass
// over the features each.

struct Args {
  i64 num_rows, blocks_per_tile;
  const void* features;
  const void* vectors[COUNT];
  Real* products[COUNT];  // or their gradients
  void* feature_gradient;
  Real* vector_gradients;  // a row for each vector and warp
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
      Held<Feature, Spread::full> features[UNROLL];
      Real grads[UNROLL][COUNT];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        const i64 read = smaller(row(u), args.num_rows - 1);
        features[u].load(args.features, read, spot);
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
          grads[u][n] = BACKWARD ? *spot.address<Spread::head>(args.products[n], read) : 0;
        }
      }
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) visit(features[u], grads[u], row(u), row(u) < args.num_rows);
    }
  }

  DEVICE void forward() {
    each_row([&](const Held<Feature, Spread::full>& features, const Real*, i64 row, bool real) {
#pragma unroll
      for (int n = 0; n < COUNT; ++n) {
        const Real product = sum_over_depth(
            spot, [&](int k, int i, Real total) { return total + features(k, i) * vectors[n](k, i); });
        if (real) spot.write<Real, Spread::head>(args.products[n], row, &product);
      }
    });
  }

  DEVICE void backward() {
    Real sums[COUNT][PACKS * VEC] = {};
    each_row([&](const Held<Feature, Spread::full>& features, const Real* grads, i64 row, bool real) {
      Real pulled[PACKS * VEC] = {};
      each_feature([&](int k, int i) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
          pulled[k * VEC + i] += grads[n] * vectors[n](k, i);
          sums[n][k * VEC + i] += real ? grads[n] * features(k, i) : Real(0);
        }
      });
      if (real) spot.write<Feature, Spread::full>(args.feature_gradient, row, pulled);
    });
#pragma unroll
    for (int n = 0; n < COUNT; ++n) {
      Real* rows = args.vector_gradients + n * args.blocks_per_tile * WARPS * HEADS * DEPTH;
      write_warp_sum<Spread::full>(rows, block_in_tile, spot, sums[n]);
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
