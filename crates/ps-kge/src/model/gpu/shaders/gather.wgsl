// Copies each slot's row out of the table. Angles become cosines and then sines, so RotatE can multiply as ComplEx
// does.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let value = group_number(id) * THREADS + thread;
    let slot = value / args.width;
    let column = value % args.width;
    if slot >= args.slots || record_of(slot) == NOWHERE {
        return;
    }
    let weight = table[record_of(slot) + column];
    let at = slot * args.stride + column;
    if HAS_PHASES {
        let number = unit(weight);
        copies[at] = number.x;
        copies[at + args.width] = number.y;
    } else {
        copies[at] = weight;
    }
}
