// Backpropagates from each example's query and pair to its three rows, and adds the N3 penalty. The loss kernels have
// already written the direct gradients of the answer entity and, with relation prediction, of the relation.

// Component k of a query's gradient: the sum of its `parts`, which start in row `first`.
fn query_grad(first: u32, parts: u32, k: u32) -> vec2f {
    var sum = vec2f();
    for (var part = 0u; part < parts; part++) {
        let at = places(first + part * args.examples, k);
        sum += number(query_gradients[at.x], query_gradients[at.y]);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let example = group_number(id);
    if example >= batch_len() {
        return;
    }
    let coefficient = 3.0 * regularization() / f32(batch_len());
    var cubes = 0.0;
    for (var k = thread; k < args.rank; k += THREADS) {
        let row = triple_of(example, k);
        let own = places(example, k);
        let answer = places(args.examples + example, k);
        var grads = query_backward(row, query_grad(example, args.query_parts, k));
        grads.answer += number(entity_gradients[answer.x], entity_gradients[answer.y]);
        if PREDICTS_RELATIONS {
            let first = args.query_parts * args.examples + example;
            let by_pair = pair_backward(row, args.pair_scale * query_grad(first, args.pair_parts, k));
            grads.given += by_pair.given;
            grads.relation += number(relation_gradients[own.x], relation_gradients[own.y]);
            grads.answer += by_pair.answer;
        }
        if coefficient > 0.0 {
            // Angles are not regularized.
            let moduli = vec3f(length(row.given), select(length(row.relation), 0.0, HAS_PHASES), length(row.answer));
            cubes += dot(moduli * moduli, moduli);
            grads.given += coefficient * moduli.x * row.given;
            grads.relation += coefficient * moduli.y * row.relation;
            grads.answer += coefficient * moduli.z * row.answer;
        }
        entity_gradients[own.x] = grads.given.x;
        relation_gradients[own.x] = grads.relation.x;
        entity_gradients[answer.x] = grads.answer.x;
        if IS_COMPLEX {
            entity_gradients[own.y] = grads.given.y;
            relation_gradients[own.y] = grads.relation.y;
            entity_gradients[answer.y] = grads.answer.y;
        }
    }
    let penalty = regularization() * reduce(thread, vec3f(cubes, 0.0, 0.0)).x;
    if thread == 0u {
        losses[example] += penalty;
    }
}
