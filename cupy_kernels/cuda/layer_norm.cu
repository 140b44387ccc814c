// Layer norm over each row of a matrix, and its gradients. A team of LANES threads keeps ROWS rows
// in registers. Backward finds their statistics again, and each block leaves its own sums for the
// gradients of the weight and bias. Every thread of a block takes part in every shuffle.

constexpr int TEAMS = BLOCK / LANES, ROW_PACKS = WIDTH / VEC;
constexpr int PACKS = (ROW_PACKS + LANES - 1) / LANES;
using Reals = Pack<Real, VEC>;

#define EACH(name, count) _Pragma("unroll") for (int name = 0; name < count; ++name)

DEVICE int column_of(int p) { return p * LANES + threadIdx.x % LANES; }
DEVICE bool is_in_row(int p) { return ROW_PACKS % LANES == 0 || column_of(p) < ROW_PACKS; }

// A thread's share of a row, with zeros past the row's end.
struct Share {
  Reals packs[PACKS];

  DEVICE Real& at(int p, int i) { return packs[p].values[i]; }

  template <class T> DEVICE void load(const Pack<T, VEC>* row) {
    EACH(p, PACKS) {
      const Pack<T, VEC> pack = row[smaller(column_of(p), ROW_PACKS - 1)];
      EACH(i, VEC) at(p, i) = is_in_row(p) ? Real(pack[i]) : 0;
    }
  }

  template <class T> DEVICE void store(Pack<T, VEC>* row) {
    EACH(p, PACKS) {
      Pack<T, VEC> pack;
      EACH(i, VEC) pack.values[i] = T(at(p, i));
      if (is_in_row(p)) row[column_of(p)] = pack;
    }
  }
};

// Of term(p, i) over a row. All of its lanes get the same bits.
template <class Term> DEVICE Real row_mean(Term term) {
  Real sum = 0;
  EACH(p, PACKS) {
    EACH(i, VEC) sum += is_in_row(p) ? term(p, i) : 0;
  }
#pragma unroll
  for (int gap = LANES / 2; gap; gap /= 2) sum += shuffle_xor(0xffffffffu, sum, gap);
  return sum * Real(1.0 / WIDTH);
}

// Returns the factor, 1 / sqrt(variance + eps).
DEVICE Real standardise(Share& x, Real eps) {
  EACH(pass, 2) {  // the second removes the rounding of the first, which the factor would magnify
    const Real mean = row_mean([&](int p, int i) { return x.at(p, i); });
    EACH(p, PACKS) {
      EACH(i, VEC) x.at(p, i) -= mean;
    }
  }
  const Real variance = row_mean([&](int p, int i) { return x.at(p, i) * x.at(p, i); });
  const Real factor = 1 / sqrt(variance + eps);
  EACH(p, PACKS) {
    EACH(i, VEC) x.at(p, i) *= factor;
  }
  return factor;
}

// Rows past the matrix's end are read as its last, and have no effect.
DEVICE i64 row_of(i64 batch, int r) { return (batch * ROWS + r) * TEAMS + threadIdx.x / LANES; }

#if !BACKWARD

struct Args {
  const Pack<In, VEC>* x;
  const Pack<Out, VEC>*weight, *bias;  // either may be null
  Pack<Out, VEC>* out;
  i64 rows;
  double eps;
};

KERNEL layer_norm(const Args args) {
  Share x[ROWS], term;
  EACH(r, ROWS) x[r].load(args.x + smaller(row_of(blockIdx.x, r), args.rows - 1) * ROW_PACKS);
  EACH(r, ROWS) standardise(x[r], Real(args.eps));
  if (args.weight) {
    term.load(args.weight);
    EACH(r, ROWS) EACH(p, PACKS) EACH(i, VEC) x[r].at(p, i) *= term.at(p, i);
  }
  if (args.bias) {
    term.load(args.bias);
    EACH(r, ROWS) EACH(p, PACKS) EACH(i, VEC) x[r].at(p, i) += term.at(p, i);
  }
  EACH(r, ROWS) {
    const i64 row = row_of(blockIdx.x, r);
    if (row < args.rows) x[r].store(args.out + row * ROW_PACKS);
  }
}

#else

struct Args {
  const Pack<In, VEC>* x;
  const Pack<Out, VEC>*grad, *weight;  // the weight may be null, and so may each result
  Pack<In, VEC>* of_x;
  Reals *of_weight, *of_bias;  // a row for each block
  i64 rows, blocks;
  double eps;
};

// Adds up the teams' shares in a fixed order.
DEVICE void store_block_sum(Share& share, Reals* partials) {
  SHARED Reals shared[BLOCK];
  EACH(p, PACKS) {
    sync_block();
    shared[threadIdx.x] = share.packs[p];
    sync_block();
    if (threadIdx.x < LANES) {
#pragma unroll 1
      for (int team = 1; team < TEAMS; ++team) {
        EACH(i, VEC) share.at(p, i) += shared[team * LANES + threadIdx.x][i];
      }
    }
  }
  if (threadIdx.x < LANES) share.store(partials + i64(blockIdx.x) * ROW_PACKS);
}

KERNEL layer_norm_backward(const Args args) {
  Share of_weight = {}, of_bias = {};
  for (i64 batch = blockIdx.x; batch * ROWS * TEAMS < args.rows; batch += args.blocks) {
    Share xs[ROWS], grads[ROWS];
    EACH(r, ROWS) {
      const i64 start = smaller(row_of(batch, r), args.rows - 1) * ROW_PACKS;
      xs[r].load(args.x + start);
      grads[r].load(args.grad + start);
    }
    EACH(r, ROWS) {
      Share &x = xs[r], &grad = grads[r];
      const i64 row = row_of(batch, r);
      const Real factor = standardise(x, Real(args.eps));
      if (row < args.rows) {
        EACH(p, PACKS) EACH(i, VEC) {
          of_weight.at(p, i) += grad.at(p, i) * x.at(p, i);
          of_bias.at(p, i) += grad.at(p, i);
        }
      }
      if (!args.of_x) continue;
      if (args.weight) {
        Share weight;
        weight.load(args.weight);
        EACH(p, PACKS) EACH(i, VEC) grad.at(p, i) *= weight.at(p, i);
      }
      const Real mean = row_mean([&](int p, int i) { return grad.at(p, i); });
      const Real along = row_mean([&](int p, int i) { return grad.at(p, i) * x.at(p, i); });
      EACH(p, PACKS) EACH(i, VEC) x.at(p, i) = (grad.at(p, i) - mean - x.at(p, i) * along) * factor;
      if (row < args.rows) x.store(args.of_x + row * ROW_PACKS);
    }
  }
  if (args.of_weight) store_block_sum(of_weight, args.of_weight);
  if (args.of_bias) store_block_sum(of_bias, args.of_bias);
}

#endif
