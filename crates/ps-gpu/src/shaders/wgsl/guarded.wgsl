// Applies `rule`, and returns the new weight. A lane that would not stay finite keeps its weight and optimizer state.
fn guarded_step(old_weight: Lanes, slope: Lanes, moments: ptr<function, State>) -> Lanes {
    var stepped = *moments;
    let weight = rule(old_weight, slope + p.decay * old_weight, &stepped);

    var exponents = exponent(weight);
    for (var plane = 0u; plane < PLANES; plane++) {
        exponents = max(exponents, exponent(stepped[plane]));
    }
    let finite = exponents != NOT_FINITE;
    for (var plane = 0u; plane < PLANES; plane++) {
        let flushed = select(stepped[plane], Lanes(), exponent(stepped[plane]) == Bits());
        moments[plane] = select(moments[plane], flushed, finite);
    }
    count_diverged(exponents);
    return select(old_weight, weight, finite);
}
