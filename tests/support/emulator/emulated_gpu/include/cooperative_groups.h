#pragma once

// The emulated device holds one block at a time, so a cooperative grid is one block.
namespace cooperative_groups {
struct grid_group {};
inline grid_group this_grid() { return {}; }
inline void sync(grid_group) { __syncthreads(); }
}
