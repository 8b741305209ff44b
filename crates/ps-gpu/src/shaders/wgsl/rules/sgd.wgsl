fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    if PLANES == 0u || p.momentum == 0.0 {
        return w - p.rate * g;
    }
    let b = p.momentum * s[0] + p.gain1 * g;
    s[0] = b;
    return w - p.rate * select(b, g + p.momentum * b, OPTION);
}
