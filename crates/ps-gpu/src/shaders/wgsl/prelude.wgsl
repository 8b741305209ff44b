// The bindings of the server's kernels, and how they find their records.

@group(0) @binding(0) var<uniform> p: Params;
// From items_at, three words for each record: its slot, its first source and the end of its sources.
// From sources_at, two words for each source: its record in `gradient`, and its scale.
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<storage, read> gradient: array<Lanes>;
@group(0) @binding(3) var<storage, read_write> weights: array<Lanes>;
@group(0) @binding(4) var<storage, read_write> state: array<Lanes>;
@group(0) @binding(5) var<storage, read_write> diverged: Diverged;

struct Diverged {
    // How many weights optimizer steps have left unchanged to keep them finite.
    count: atomic<u32>,
    // A bit for each slot that has such a weight. Slots beyond the end of the buffer are not marked.
    marks: array<atomic<u32>>,
}

// The slot of the record that this thread updates.
var<private> own_slot: u32;

fn note_diverged(weights: u32) {
    atomicAdd(&diverged.count, weights);
    if own_slot / 32u < arrayLength(&diverged.marks) {
        atomicOr(&diverged.marks[own_slot / 32u], 1u << (own_slot % 32u));
    }
}

const GROUP_SIZE = 256u;

fn slot_of(record: u32) -> u32 {
    return words[p.items_at + 3u * record];
}

// A record's gradient: the sum of its scaled sources, in order. The scales implement a sync step's mean, and clipping.
fn gradient_of(record: u32, column: u32) -> Lanes {
    let item = p.items_at + 3u * record;
    var sum = Lanes();
    for (var source = words[item + 1u]; source < words[item + 2u]; source++) {
        let at = p.sources_at + 2u * source;
        sum += bitcast<f32>(words[at + 1u]) * gradient[p.gradient_at + words[at] * p.width + column];
    }
    return sum;
}
