// Before and after pick_edges: how many edges each entry gets, and what lies at their positions.

KERNEL count_picks(const Args args) {
  const Item item = my_item<1>(args.frontier.bound);
  if (item.index >= args.frontier.bound) return;
  if (item.batch == 0 && item.index == 0) args.starts[0] = 0;
  args.starts[item.batch * args.frontier.bound + item.index + 1] = find_entry(args, item).count;
}

KERNEL gather_picks(const Args args) {
  const Item item = my_item<1>(args.edges.bound);
  if (item.index >= args.edges.size(item.batch)) return;
  const i64 at = args.edges.start(item.batch) + item.index, position = args.edge_ids[at];
  const i64 neighbour = args.lists.neighbours[position], id = args.lists.edge_id(position);
  args.edges.values[at] = neighbour;
  args.edge_ids[at] = id;
}
