// Turns a search's table into an edge list, and into the 32-bit copy that the layers read.

struct Args {
  const int* table;
  const i64* ends;
  i64* edges;   // [2, count]
  int* narrow;  // likewise, or null
  i64 num_queries, count, stride;  // a stride of 0 says that the table is packed
  i64 lane_bits, query_row;
};

KERNEL list_neighbours(const Args args) {
  const i64 query = thread_number() >> args.lane_bits, lanes = 1 << args.lane_bits;
  if (query >= args.num_queries) return;
  const i64 begin = query ? args.ends[query - 1] : 0, end = args.ends[query];
  const i64 shift = args.stride ? query * args.stride - begin : 0;
  const i64 queries = args.query_row * args.count, neighbours = args.count - queries;
  for (i64 edge = begin + (threadIdx.x & (lanes - 1)); edge < end; edge += lanes) {
    const int neighbour = args.table[edge + shift];
    args.edges[queries + edge] = query, args.edges[neighbours + edge] = neighbour;
    if (args.narrow) args.narrow[queries + edge] = query, args.narrow[neighbours + edge] = neighbour;
  }
}
