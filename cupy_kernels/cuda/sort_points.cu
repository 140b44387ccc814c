// One pass of a merge sort, which puts the points of each cloud in Z order. Each thread finds its
// point's place among WAYS sorted runs. Points are compared by their floats' own bits and not on a
// grid, so that neither outliers nor tight clusters can crowd a cell.

struct Args {
  const Real* coordinates;
  const Point* runs;  // null in the first pass
  Point* merged;
  Clouds clouds;  // valid offsets
  i64 run;
};

// The weight of the highest bit in which two numbers differ, were they written in fixed point.
DEVICE int split_level(Real a, Real b) {
  constexpr int FRACTION = sizeof(Real) == 4 ? 23 : 52, EXPONENTS = sizeof(Real) == 4 ? 255 : 2047;
  const auto differing = to_bits(a) ^ to_bits(b);
  if (differing <= 0) return differing ? NO_ID : -1;
  const int exponent = larger(to_bits(a) >> FRACTION & EXPONENTS, to_bits(b) >> FRACTION & EXPONENTS);
  return larger(exponent, 1) + smaller(top_bit(differing), FRACTION);
}

DEVICE bool precedes(const Point& a, const Point& b) {
  int highest = -1;
  bool is_first = a.id < b.id;
#pragma unroll
  for (int d = 0; d < DIMS; ++d) {
    const int level = split_level(a.at[d], b.at[d]);
    if (level > highest) highest = level, is_first = a.at[d] < b.at[d];
  }
  return is_first;
}

DEVICE Point point_at(const Args& args, i64 place) {
  if (args.runs) return args.runs[place];
  Point point;
#pragma unroll
  for (int d = 0; d < DIMS; ++d) point.at[d] = args.coordinates[place * DIMS + d] + Real(0);  // no -0
  point.id = place;
  return point;
}

KERNEL sort_points(const Args args) {
  if (thread_number() >= args.clouds.num_points) return;
  const int place = thread_number(), run = args.run;
  const int begin = cloud_edge(args.clouds, args.clouds, true, place, false);
  const int end = cloud_edge(args.clouds, args.clouds, true, place, true);
  const int own = (place - begin) / run % WAYS, group = place - (place - begin) % run - own * run;
  const Point point = point_at(args, place);

  int starts[WAYS - 1], lengths[WAYS - 1], earlier[WAYS - 1] = {};
#pragma unroll
  for (int w = 0; w < WAYS - 1; ++w) {
    starts[w] = smaller(group + (w + (w >= own)) * args.run, i64(end));
    lengths[w] = smaller(end - starts[w], run);
  }
  for (int step = run; step; step /= 2) {
    Point probes[WAYS - 1];
#pragma unroll
    for (int w = 0; w < WAYS - 1; ++w) {
      const bool exists = step <= lengths[w] - earlier[w];
      probes[w] = point_at(args, exists ? starts[w] + earlier[w] + step - 1 : place);
    }
#pragma unroll
    for (int w = 0; w < WAYS - 1; ++w) earlier[w] += precedes(probes[w], point) ? step : 0;
  }
  int target = place - own * run;
#pragma unroll
  for (int w = 0; w < WAYS - 1; ++w) target += earlier[w];
  args.merged[target] = point;
}
