// Sums the gradients of all slots that hold the same row, in slot order. A resident row then takes an optimizer step,
// and a streamed row is replaced by its gradient.

fn slot_at(place: u32) -> u32 {
    return words[args.order_at + place];
}

fn grad(slot: u32, column: u32) -> f32 {
    return gradients[slot * args.stride + column];
}

fn sum_of_slots(start: u32, end: u32, column: u32) -> f32 {
    var sum = 0.0;
    var place = start;
    // A frequent relation fills hundreds of slots, and issuing four loads at once hides their latency.
    for (; place + 4u <= end && slot_at(place + 3u) < args.first_candidate; place += 4u) {
        sum += (grad(slot_at(place), column) + grad(slot_at(place + 1u), column))
            + (grad(slot_at(place + 2u), column) + grad(slot_at(place + 3u), column));
    }
    for (; place < end; place++) {
        let slot = slot_at(place);
        sum += grad(slot, column);
        for (var split = 1u; split < args.splits && slot >= args.first_candidate; split++) {
            sum += grad(slot + split * args.candidates, column);
        }
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let value = group_number(id) * THREADS + thread;
    let distinct = value / args.width;
    let column = value % args.width;
    if distinct >= words[args.starts_at] {
        return;
    }
    let start = words[args.starts_at + 1u + distinct];
    let end = words[args.starts_at + 2u + distinct];
    let record = record_of(slot_at(start));
    if record == NOWHERE {
        return;
    }
    let at = record + column;
    var gradient = sum_of_slots(start, end, column);
    if HAS_PHASES {
        let number = unit(table[at]);
        gradient = number.x * sum_of_slots(start, end, args.width + column) - number.y * gradient;
    }
    if IS_RESIDENT {
        var moments = State(table[at + args.width], 0.0, 0.0);
        table[at] = guarded_step(table[at], gradient, &moments);
        table[at + args.width] = moments[0];
    } else {
        table[at] = gradient;
    }
}
