fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] = p.keep2 * s[0] + (p.gain2 * g) * g;
    var variance = s[0];
    if OPTION {
        s[1] += p.gain2 * (g - s[1]);
        variance = max(variance - s[1] * s[1], Lanes());
    }
    var direction = g / (sqrt(variance) + p.epsilon);
    if p.momentum > 0.0 {
        direction += p.momentum * s[PLANES - 1u];
        s[PLANES - 1u] = direction;
    }
    return w - p.rate * direction;
}
