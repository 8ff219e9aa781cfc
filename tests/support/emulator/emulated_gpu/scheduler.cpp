// Runs a kernel's grid on one core: blocks and threads last to first. Threads that meet at barriers are fibers.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include <cmath>

struct dim3 { unsigned x, y, z; };
enum State { RUNNABLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
const int MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 17;

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
unsigned emulated_thread;
alignas(16) char emulated_shared[1 << 18], emulated_lanes[MOST_THREADS][16];
}

static jmp_buf scheduler, fibers[MOST_THREADS];
static int states[MOST_THREADS], fibers_made;
static void (*kernel)(void**);
static void** arguments;

extern "C" void emulated_wait(int state) {
  states[emulated_thread] = state;
  if (!_setjmp(fibers[emulated_thread])) _longjmp(scheduler, 1);
}

extern "C" double emulated_bessel_i0(double x) {
  return std::isnan(x) ? x : std::fabs(x) > 713 ? INFINITY : std::cyl_bessel_i(0, std::fabs(x));
}

static dim3 position(size_t number, dim3 extent) {
  return {unsigned(number % extent.x), unsigned(number / extent.x % extent.y), unsigned(number / extent.x / extent.y)};
}

static void enter(int thread) {
  emulated_thread = thread;
  threadIdx = position(thread, blockDim);
}

static void serve_launches() {
  for (;;) {
    emulated_wait(FINISHED);
    kernel(arguments);
  }
}

// Runs a fiber up to its next barrier, and makes it the first time. Contexts make a system call for each switch.
__attribute__((noinline)) static void resume(int thread) {
  static ucontext_t start;
  enter(thread);
  if (_setjmp(scheduler)) return;
  if (thread < fibers_made) _longjmp(fibers[thread], 1);
  getcontext(&start);
  start.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&start, serve_launches, 0);
  setcontext(&start);
}

static void run_warp(int first, int threads) {
  for (bool is_at_barrier = true; is_at_barrier;) {
    is_at_barrier = false;
    for (int thread = first + WARP; thread-- > first;) {
      if (thread >= threads || states[thread] > AT_WARP_BARRIER) continue;
      resume(thread);
      is_at_barrier |= states[thread] == AT_WARP_BARRIER;
    }
  }
}

static void run_block_as_fibers(int threads) {
  for (; fibers_made < threads; fibers_made++) resume(fibers_made);
  for (int thread = 0; thread < threads; thread++) states[thread] = RUNNABLE;
  for (bool is_at_barrier = true; is_at_barrier;) {
    for (int first = (threads - 1) / WARP * WARP; first >= 0; first -= WARP) run_warp(first, threads);
    is_at_barrier = false;
    for (int thread = 0; thread < threads; thread++) {
      if (states[thread] != AT_BLOCK_BARRIER) continue;
      states[thread] = RUNNABLE;
      is_at_barrier = true;
    }
  }
}

extern "C" void emulated_launch(void (*entry)(void**), void** pointers, dim3* grid_and_block, int has_barriers) {
  kernel = entry, arguments = pointers, gridDim = grid_and_block[0], blockDim = grid_and_block[1];
  int threads = blockDim.x * blockDim.y * blockDim.z;
  for (size_t block = size_t(gridDim.x) * gridDim.y * gridDim.z; block--;) {
    blockIdx = position(block, gridDim);
    if (has_barriers) {
      run_block_as_fibers(threads);
    } else {
      for (int thread = threads; thread--;) enter(thread), kernel(arguments);
    }
  }
}
