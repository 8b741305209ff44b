// out[i, j] = Σₖ term(left[i, k], right[k, j], owns[i, j]), for one tile and one split of k in each workgroup.
//
// A quad is four neighbouring values. Each of 16 × 16 threads sums one 4 × 4 block of results, or four of
// them if WIDE, in the order of k. A factor "runs inward" if neighbours in k are neighbours in memory.
// Loops over blocks are written out, since results must stay in registers and not every compiler unrolls.

const DEPTH = 16u;
const QUADS = select(16u, 32u, WIDE);
// Each of this many threads loads one 4 × 4 block of a factor's tile.
const LOADERS = QUADS * DEPTH / 4u;

// The left tile and then the right one, each as [k][quad].
var<workgroup> tiles: array<vec4f, 2u * DEPTH * QUADS>;

// The block that this thread loads: its factor, and its position (quad, k) in that factor's tile.
struct Share {
    is_left: bool,
    runs_inward: bool,
    quad: u32,
    k: u32,
}

// Column i of each matrix is row i of its block.
struct Blocks {
    top_left: mat4x4f,
    top_right: mat4x4f,
    bottom_left: mat4x4f,
    bottom_right: mat4x4f,
}

// Neighbouring threads load neighbouring memory.
fn share_of(thread: u32) -> Share {
    let is_left = thread < LOADERS;
    let number = thread % LOADERS;
    if select(RIGHT_RUNS_INWARD, LEFT_RUNS_INWARD, is_left) {
        return Share(is_left, true, number / 4u, 4u * (number % 4u));
    }
    return Share(is_left, false, number % QUADS, 4u * (number / QUADS));
}

// Where in row k of a tile a quad is kept. Four threads that load one quad's values of k then write to
// different banks of workgroup memory.
fn swizzled(quad: u32, k: u32) -> u32 {
    return quad ^ (k / 4u * 2u);
}

// Loads this thread's block in the order in which it lies in memory. A block outside the matrix is zero.
fn load(share: Share, corner: vec2u, start: u32, end: u32) -> mat4x4f {
    let quad = select(corner.y, corner.x, share.is_left) + share.quad;
    let quads = select(args.columns, args.rows, share.is_left) / 4u;
    let k = start + share.k;
    if quad >= quads || k >= end {
        return mat4x4f();
    }
    let stride = select(quads, args.inner / 4u, share.runs_inward);
    let offset = select(k * stride + quad, 4u * quad * stride + k / 4u, share.runs_inward);
    if share.is_left {
        let at = args.left_at + offset;
        return mat4x4f(left[at], left[at + stride], left[at + 2u * stride], left[at + 3u * stride]);
    }
    let at = args.right_at + offset;
    return mat4x4f(right[at], right[at + stride], right[at + 2u * stride], right[at + 3u * stride]);
}

fn keep(share: Share, loaded: mat4x4f) {
    var block = loaded;
    if share.runs_inward {
        block = transpose(loaded);
    }
    let at = select(DEPTH * QUADS, 0u, share.is_left) + share.k * QUADS + swizzled(share.quad, share.k);
    tiles[at] = block[0];
    tiles[at + QUADS] = block[1];
    tiles[at + 2u * QUADS] = block[2];
    tiles[at + 3u * QUADS] = block[3];
}

fn add_terms(sums: mat4x4f, a: vec4f, b: vec4f, own: mat4x4f) -> mat4x4f {
    return mat4x4f(
        sums[0] + term(a.xxxx, b, own[0]),
        sums[1] + term(a.yyyy, b, own[1]),
        sums[2] + term(a.zzzz, b, own[2]),
        sums[3] + term(a.wwww, b, own[3]),
    );
}

fn add_one(sums: ptr<function, Blocks>, place: vec2u, own: mat4x4f, k: u32) {
    let row_at = k * QUADS + swizzled(place.x, k);
    let column_at = (DEPTH + k) * QUADS + swizzled(place.y, k);
    let a = tiles[row_at];
    let b = tiles[column_at];
    sums.top_left = add_terms(sums.top_left, a, b, own);
    if WIDE {
        let lower = tiles[row_at + 16u];
        let further = tiles[column_at + 16u];
        sums.top_right = add_terms(sums.top_right, a, further, own);
        sums.bottom_left = add_terms(sums.bottom_left, lower, b, own);
        sums.bottom_right = add_terms(sums.bottom_right, lower, further, own);
    }
}

fn add_four(sums: ptr<function, Blocks>, place: vec2u, own: mat4x4f, k: u32) {
    add_one(sums, place, own, k);
    add_one(sums, place, own, k + 1u);
    add_one(sums, place, own, k + 2u);
    add_one(sums, place, own, k + 3u);
}

fn is_inside(block: vec2u) -> bool {
    return 4u * block.x < args.rows && 4u * block.y < args.columns;
}

fn own_block(block: vec2u) -> mat4x4f {
    if !HAS_OWN || !is_inside(block) {
        return mat4x4f();
    }
    let stride = args.columns / 4u;
    let at = args.own_at + 4u * block.x * stride + block.y;
    return mat4x4f(owns[at], owns[at + stride], owns[at + 2u * stride], owns[at + 3u * stride]);
}

fn store(split: u32, block: vec2u, sums: mat4x4f) {
    if is_inside(block) {
        let stride = args.columns / 4u;
        let at = args.out_at + (split * args.rows + 4u * block.x) * stride + block.y;
        out[at] = sums[0];
        out[at + stride] = sums[1];
        out[at + 2u * stride] = sums[2];
        out[at + 3u * stride] = sums[3];
    }
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let counts = (vec2u(args.rows, args.columns) / 4u + QUADS - 1u) / QUADS;
    let group = group_number(id);
    let split = group / (counts.x * counts.y);
    let start = split * args.split_len;
    if start >= args.inner {
        return;
    }
    let end = min(start + args.split_len, args.inner);
    // In quads: the tile's first row and column, and this thread's within the tile.
    let corner = QUADS * vec2u(group % counts.x, group / counts.x % counts.y);
    let place = vec2u(thread / 16u % 16u, thread % 16u);
    let block = corner + place;

    let own = own_block(block);
    let share = share_of(thread);
    let loads = thread < 2u * LOADERS;
    var sums = Blocks();
    var next = mat4x4f();
    if loads {
        next = load(share, corner, start, end);
    }
    for (var k = start; k < end; k += DEPTH) {
        if loads {
            keep(share, next);
            // Prefetches the next tile while this one is summed.
            next = load(share, corner, k + DEPTH, end);
        }
        workgroupBarrier();
        add_four(&sums, place, own, 0u);
        add_four(&sums, place, own, 4u);
        add_four(&sums, place, own, 8u);
        add_four(&sums, place, own, 12u);
        workgroupBarrier();
    }

    store(split, block, sums.top_left);
    if WIDE {
        store(split, block + vec2u(0u, 16u), sums.top_right);
        store(split, block + vec2u(16u, 0u), sums.bottom_left);
        store(split, block + vec2u(16u, 16u), sums.bottom_right);
    }
}
