// Runs a grid on the host, one warp or block at a time and in a different order on every launch.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

extern "C" {
struct {
  unsigned x;
} threadIdx, blockIdx;
}

namespace {

constexpr unsigned MAX_THREADS = 128, WHOLE_WARP = 0xffffffffu;

struct Lane {
  jmp_buf place;
  bool started, done, at_barrier;
  unsigned waiting_for;
  unsigned long long offer, received[32];
} lanes[MAX_THREADS], *current;

char stacks[MAX_THREADS][1 << 17];
jmp_buf scheduler;
std::mt19937 shuffler;
void (*kernel)(const void*);
const void* arguments;

// Fibers are kept, and switch by jumps, since every use of a context costs a system call.
__attribute__((noinline)) void suspend() {
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

void run_lane() {
  for (;;) {
    kernel(arguments);
    current->done = true;
    suspend();
  }
}

__attribute__((noinline)) void resume(Lane& lane) {
  current = &lane;
  if (_setjmp(scheduler)) return;
  if (lane.started) _longjmp(lane.place, 1);
  lane.started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[&lane - lanes], 0, sizeof stacks[0]};
  makecontext(&context, run_lane, 0);
  setcontext(&context);
}

// Lets the lanes in a mask go on if every one of them waits with that mask.
void release(Lane* warp, unsigned mask) {
  if (!mask) return;
  for (int i = 31; i >= 0; --i) {
    if (mask >> i & 1 && warp[i].waiting_for != mask) return;
  }
  unsigned long long offers[32];
  for (int i = 0; i < 32; ++i) offers[i] = warp[i].offer;
  for (int i = 0; i < 32; ++i) {
    if (!(mask >> i & 1)) continue;
    std::copy_n(offers, 32, warp[i].received);
    warp[i].waiting_for = 0;
  }
}

// As far as the warp gets without the others.
void advance(Lane* warp, unsigned first_thread) {
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned i = 0; i < 32; ++i) {
      if (warp[i].done || warp[i].waiting_for || warp[i].at_barrier) continue;
      threadIdx.x = first_thread + i;
      resume(warp[i]);
      release(warp, warp[i].waiting_for);
      moved = true;
    }
  }
}

bool run_together(unsigned first_thread, unsigned count) {
  Lane* const end = lanes + count;
  for (Lane* lane = lanes; lane < end; ++lane) {
    lane->started &= lane->done;
    lane->done = false;
    lane->waiting_for = 0;
  }
  do {
    for (Lane* lane = lanes; lane < end; ++lane) lane->at_barrier = false;
    const unsigned leader = shuffler() % (count / 32) * 32;
    for (unsigned i = 0; i < count; i += 32) {
      const unsigned first = (leader + i) % count;
      advance(lanes + first, first_thread + first);
    }
  } while (std::all_of(lanes, end, [](const Lane& lane) { return lane.at_barrier; }));
  return std::all_of(lanes, end, [](const Lane& lane) { return lane.done; });
}

}  // namespace

extern "C" const unsigned long long* exchange(unsigned mask, unsigned long long value) {
  current->waiting_for = mask;
  current->offer = value;
  suspend();
  return current->received;
}

extern "C" unsigned ballot(bool vote) {
  const unsigned long long* votes = exchange(WHOLE_WARP, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

extern "C" void sync_block() {
  current->at_barrier = true;
  suspend();
}

// `together` is 32, or a whole block for kernels with shared memory.
// False if some lanes wait for others that never come.
extern "C" bool run_grid(void (*entry)(const void*), const void* words, unsigned blocks,
                         unsigned threads, unsigned together) {
  if (together > MAX_THREADS) return false;
  const unsigned per_block = threads / together;
  std::vector<unsigned> parts(blocks * per_block);
  std::iota(parts.begin(), parts.end(), 0);
  std::shuffle(parts.begin(), parts.end(), shuffler);
  kernel = entry;
  arguments = words;
  for (unsigned part : parts) {
    blockIdx.x = part / per_block;
    if (!run_together(part % per_block * together, together)) return false;
  }
  return true;
}
